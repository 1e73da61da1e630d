"""The products `A'A` and `A'B` of a least-squares problem, which are all that D-sdRVFL reads of the rows.

They get their noise in units in which a typical row is centred and has a length of 1. Those come from made-up rows
that follow the schema, so they cost no exchange.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from hedgerow.exchange.clipping import Clipping, Units, cover, flattened
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, Integers

# Least squares would fit the labels' noise. This penalty suits features that explain a variance of about 0.05.
PENALTY_PER_NOISE = 4.5
Chunk = tuple[Floats, Floats, Integers]  # A and B as (features, rows), and the rows' places


@dataclass(frozen=True)
class Products:
    """Makes the noisy products of one problem. `A` gains a last feature that is always 1.

    Attributes
    ----------
    site, clipping
        This site's end of the network, and the limits of its rows.
    tag
        The name of the problem in the ledger.
    features, responses
        The units of `A` and of `B`.
    labels
        If `B` is one-hot labels, which need more noise than features do, how many the network has.
    repeats
        How many of the run's problems hold a given row's same term.
    """

    site: Site
    clipping: Clipping
    tag: str
    features: Units
    responses: Units
    labels: int = 0
    repeats: float = 1

    def summed(self, chunks: Iterable[Chunk]) -> tuple[Floats, Floats]:
        """The network's products, from one round of sums."""
        of_gram, of_cross = self._releases(own=False)
        terms = cache(lambda: self._terms(chunks))
        triangle, cross = self.site.together(
            lambda: self.site.sum(of_gram, lambda: terms()[0]), lambda: self.site.sum(of_cross, lambda: terms()[1])
        )
        return self._restored(
            flattened(symmetric(triangle), self.site.noise(of_gram)), cross, self.site.noise(of_cross)
        )

    def own(self, chunks: Iterable[Chunk], draw: str = "") -> tuple[Floats, Floats]:
        """This site's products with the whole noise, so that it may mix weights that are made from them."""
        site, (of_gram, of_cross) = self.site, self._releases(own=True)
        triangle, cross = site.once(self._terms, chunks)
        triangle, cross = site.perturbed(of_gram, triangle, draw), site.perturbed(of_cross, cross, draw)
        if self.labels:
            cross = cross + cover(site, of_cross, cross, draw)
        # Every site raises its drowned eigenvalues, and those levels add up, while the noise grows only as their root.
        gram, noise = symmetric(triangle), site.noise(of_gram)
        gram = flattened(gram, noise) - (1 - site.count**-0.5) * noise * math.sqrt(len(gram)) * np.eye(len(gram))
        return self._restored(gram, cross, site.noise(of_cross) / math.sqrt(site.count))

    def _releases(self, own: bool) -> tuple[Release, Release]:
        size, clipping = len(self.features.centres) + 1, self.clipping
        of_gram = clipping.of_products(f"{self.tag}, Gram matrix", 1.0, size, self.repeats)
        if self.labels:
            return of_gram, clipping.of_labels(
                self.tag, 1.0, self.labels, len(self.responses.centres), self.repeats, own
            )
        return of_gram, clipping.of_products(self.tag, 1.0, max(size, len(self.responses.centres)), self.repeats)

    def _terms(self, chunks: Iterable[Chunk]) -> tuple[Floats, Floats]:
        def of_chunk(features: Floats, responses: Floats, rows: Integers) -> tuple[Floats, Floats]:
            features, responses = self.features(features), self.responses(responses)
            lengths = np.linalg.norm(features, axis=0)
            if not self.labels:
                lengths = np.maximum(lengths, np.linalg.norm(responses, axis=0))
            roots = np.sqrt(self.clipping.weights(lengths, rows))
            weighted = np.vstack([features * roots, roots])
            return triangle_of(matmul(weighted, weighted.T)), weighted @ (responses * roots).T

        return add_up(of_chunk(*chunk) for chunk in chunks)

    def _restored(self, gram: Floats, cross: Floats, noise: float) -> tuple[Floats, Floats]:
        """The products in the features' own units. `noise` is that of the network's `cross`, or this site's part."""
        if self.labels:
            cross = cross - cross.mean(axis=1, keepdims=True)  # centred one-hot labels add up to nothing
            gram = gram + PENALTY_PER_NOISE * noise * np.eye(len(gram))
        back = np.diag(np.append(self.features.spreads, 1))
        back[:-1, -1] = self.features.centres
        return back @ gram @ back.T, back @ (cross * self.responses.spreads + gram[:, -1:] * self.responses.centres)
