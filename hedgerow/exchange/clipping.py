"""How one person's part in a sum is limited, and the scales of the noise on the sums of the papers' methods.

Every sum of real numbers over rows is clipped in the same two steps. `within` shrinks a row whose term is too long, and
`person_weights` shares one person's weight among that person's rows.

A row's *length* is the Euclidean length of its features. A reader who knows the features can add up all the entries
that the row touches, so the noise follows the row's length and not the size of one entry.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hedgerow.exchange.releases import NOISE_PER_ROW, Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.leave_out import leave_out_shift
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

LONGEST_ROW = 1.5  # in typical lengths
# The noise on each entry of a sum that holds labels, in the length of a typical row's term. It grows with the labels of
# each class, up to the most, so that it moves a class's mean by about the same whatever their number.
LEAST_LABEL_NOISE, MOST_LABEL_NOISE, LABELS_PER_NOISE = 0.15, 1.5, 40
COVER = 6.0  # times a site's own noise
USUAL_LOSS = 0.5  # how far a row's log-loss under one candidate usually lies from its mean over the candidates
WIDEST_LOSS = 8.0  # times that, between its best candidate and its worst
_MOST_LEVERAGE = 0.8
_FOLD_SHARE = 0.8  # of the rows, in a fit that leaves some out


def within(lengths: Floats, limit: float) -> Floats:
    """Give the factor, of at most 1, that shrinks each length to the limit.

    Examples
    --------
    >>> within(np.array([1.0, 8.0]), 2).tolist(), within(np.array([8.0]), np.inf).tolist()
    ([1.0, 0.25], [1.0])
    """
    return np.asarray(1 / np.maximum(lengths / limit, 1))


def person_weights(people: Integers, counted: Booleans, most: float = 1.0) -> Floats:
    """Weigh rows so that no person counts for more than so many of them.

    Parameters
    ----------
    people
        The number of each row's person, as `Task.people` gives it.
    counted
        The rows that the sum reads. The others weigh 0.
    most
        The most that one person's rows weigh together.

    Examples
    --------
    >>> person_weights(np.array([0, 0, 1, 1]), np.array([True, True, True, False])).tolist()
    [0.5, 0.5, 1.0, 0.0]
    """
    return np.asarray(counted * within(np.bincount(people, counted).astype(np.float64), most)[people])


@dataclass(frozen=True)
class Clipping:
    """The limits on the sums of a paper's method, and their declarations.

    Attributes
    ----------
    longest
        The most that a row may add, in typical lengths.
    person_rows
        How many rows one person counts for at most. With `--group`, that is the size of the average group.
    shares
        How much each of the site's rows counts. It is below 1 for a person who has more rows than that.

    Examples
    --------
    >>> Clipping(1.5, 1.0, np.ones(2)).weights(np.array([1.0, 3.0]), slice(None)).tolist()
    [1.0, 0.25]
    """

    longest: float
    person_rows: float
    shares: Floats

    @staticmethod
    def agree(site: Site, people: Integers, network_rows: int, grouped: bool, published: bool = True) -> "Clipping":
        """Make the clipping of rows that belong to these `people`. With groups, one sum finds their average size.

        A `published` method clips nothing in a run without noise, and so solves its paper's problem.
        """
        release = Release("groups", "counts", per_row=1)
        if published and not site.noise(release):
            return Clipping(math.inf, 1.0, np.ones(len(people)))
        average = max(network_rows / max(site.sum(release, len(np.unique(people))), 1), 1) if grouped else 1.0
        return Clipping(LONGEST_ROW, average, person_weights(people, np.ones(len(people), bool), average))

    def weights(self, lengths: Floats, rows: slice | AnyArray) -> Floats:
        """Give these rows' weights, from their lengths over the typical one. They bound a row's products too."""
        return np.asarray(self.shares[rows] * within(lengths, self.longest) ** 2)

    def of_entries(self, tag: str, entry: float, repeats: float = 1) -> Release:
        """Declare a sum to whose entries a row adds about `entry`."""
        return Release(tag, "moments", per_row=self.person_rows * entry, repeats=repeats)

    def of_products(self, tag: str, length: float, size: int, repeats: float = 1) -> Release:
        """Declare a Gram matrix of `size` features, with noise among whose eigenvalues a single row's is lost."""
        return self.of_entries(tag, length**2 / math.sqrt(size) / min(NOISE_PER_ROW, math.sqrt(size)), repeats)

    def of_labels(
        self, tag: str, length: float, labels: float, classes: float, repeats: float = 1, own: bool = False
    ) -> Release:
        """Declare a sum of features times labels or residuals, for a target with so many labels and classes.

        A row's class has to beat every other class's noise, so each gets less where they are many. An `own` term gets
        its noise before it is mixed: as much as a partner leaves of a sum's noise at two sites.
        """
        noise = min(labels / classes / self.person_rows / LABELS_PER_NOISE, MOST_LABEL_NOISE) / max(classes - 1, 1)
        entry = max(noise, LEAST_LABEL_NOISE) * length / NOISE_PER_ROW
        return self.of_entries(tag, entry / math.sqrt(2) if own else entry, repeats)

    def of_losses(self, tag: str, repeats: float, usual: float = USUAL_LOSS) -> Release:
        """Declare a table of `summed_losses`. Its candidates are alike, so each counts among the `repeats`."""
        return self.of_entries(tag, usual, repeats)


def summed_losses(losses: Floats, shares: Floats, usual: float = USUAL_LOSS) -> Floats:
    """Add up rows' clipped losses under several candidates, but for a constant. The rows are the last axis."""
    candidates = tuple(range(losses.ndim - 1))
    losses = np.minimum(losses - losses.min(axis=candidates), WIDEST_LOSS * usual)
    return np.asarray((losses - losses.mean(axis=candidates)) @ shares)


def left_out_shift(whitened: Floats, pulls: Floats, groups: AnyArray | None, shares: Floats) -> Floats:
    """Do as `leave_out_shift` for rows that count by their `shares`. An inexact Gram matrix needs a cap on leverage."""
    lengths, roots = np.linalg.norm(whitened, axis=1, keepdims=True), np.sqrt(shares)[:, None]
    capped = whitened * within(lengths, _MOST_LEVERAGE**0.5)
    return np.asarray(leave_out_shift(capped * roots, pulls * roots, groups) / roots)


@dataclass(frozen=True)
class Units:
    """Each feature's centre and spread. The spreads are such that a typical row has a length of 1."""

    centres: Floats
    spreads: Floats

    @staticmethod
    def of(made_up: Floats, leading: int = 0) -> "Units":
        """From made-up rows, as (features, rows). The `leading` features get half of the squared length."""
        variances = made_up.var(axis=1) + 1e-12
        blocks = [block for block in np.split(variances, [leading]) if len(block)]
        # Halfway to equal variances, which would blow up a rare flag.
        squares = [block + block.mean() for block in blocks]
        scaled = [own * (block / own).sum() * len(blocks) for own, block in zip(squares, blocks, strict=True)]
        return Units(made_up.mean(axis=1), np.sqrt(np.concatenate(scaled)))

    def __call__(self, values: Floats) -> Floats:
        return np.asarray((values - self.centres[:, None]) / self.spreads[:, None])


def fits_per_row(fits: int) -> float:
    """Give how many of a run's fits read a given row. One reads all the rows, and each of the others holds some out."""
    return 1 + _FOLD_SHARE * (fits - 1)


def cover(site: Site, release: Release, term: Floats, draw: str = "") -> Floats:
    """Draw further noise for a term that neighbours can work out, such that the sites' draws add up to nothing.

    It leaves the sum of the sites' terms as it is, and with it the solution. But a neighbour then learns little more
    from one site's term than it does from that sum. It takes one sum, of the noise alone.
    """
    wide = replace(release, tag=f"{release.tag}, cover", per_row=COVER * (release.per_row or 0))
    own = site.perturbed(wide, term, draw) - term
    return np.asarray(own - site.sum(Release(wide.tag, "moments", exact="only noise"), own) / site.count)


def flattened(gram: Floats, noise: float) -> Floats:
    """Make a noisy Gram matrix symmetric, and raise the eigenvalues that its noise has drowned to one level."""
    if not noise:
        return gram
    eigenvalues, vectors = np.linalg.eigh(gram)  # which reads the lower triangle alone
    return np.asarray((vectors * np.maximum(eigenvalues, noise * math.sqrt(len(gram)))) @ vectors.T)
