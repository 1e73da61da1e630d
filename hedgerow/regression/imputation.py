"""Multiple imputation that is compatible with the study's own regression. The imputed values stay at the site.

Each column with gaps has an *equation*: a regression on the model's other terms, without the outcome. A number's is
linear. A category has a logistic one for each level against the commonest (Begg and Gray, 1984). The last equation is
the study's own. A cell is drawn from its column's equation times the likelihood of its row's outcome (Bartlett et al.,
2015), so the imputed rows follow the study's model, whatever its family and its interactions.

`equations.py` fits the equations to the completed rows. One round takes every imputation through one cycle of those
fits and of the draws.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy.special import logit, softmax

from hedgerow.data.encoding import MISSING, Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import triangle_of
from hedgerow.outcomes.families import Binomial, Family, Normal, Poisson, Sample
from hedgerow.regression.design import Factor, Term, design_matrix
from hedgerow.regression.equations import CYCLES, FIRST_CYCLES, LONGEST_GRADIENT, LONGEST_STEP, Equation, EquationFit
from hedgerow.storage.records import Booleans, Floats, Integers, record

INDICATOR_SPREAD = 0.5  # of a level, and of an event's residual, so that a rare one's rows stay under the noise
FIRST_SHARE = 0.1  # for which an imputed row counts in the first cycles. With none, no row might be left.
_LATTICE, _SPACING = np.arange(-5, 5), 1.25  # a number's candidates around its most probable value, in deviations
_MOST_STEPS = 20  # towards that value
_ROWS_AT_ONCE = 200_000  # of all the chains together, which bounds the memory


@dataclass(frozen=True)
class Gap:
    """A column to impute, by its `place` among the schema's categorical columns or else among its numeric ones."""

    place: int
    is_category: bool

    def is_in(self, term: Term) -> bool:
        """Say whether a term reads it."""
        return any((factor.place, factor.level is not None) == (self.place, self.is_category) for factor in term)

    def cells(self, rows: Rows) -> Floats:
        """Give its cells, with NaN where they are missing."""
        if not self.is_category:
            return rows.numbers[:, self.place]
        return np.where(rows.codes[:, self.place] == MISSING, np.nan, rows.codes[:, self.place])

    def levels(self, schema: Schema) -> tuple[Floats, Floats]:
        """Give its values from the commonest down, with their shares. A number has none, unless it has just two."""
        if self.is_category:
            counts = schema.categorical[self.place].counts + 0.5
            values, shares = np.arange(len(counts), dtype=np.float64), counts / counts.sum()
        elif len((column := schema.numeric[self.place]).knots) == 2:
            higher = float(np.clip((column.centre - column.knots[0]) / np.ptp(column.knots), 0.001, 0.999))
            values, shares = column.knots, np.array([1 - higher, higher])
        else:
            return np.zeros(0), np.zeros(0)
        order = np.argsort(-shares, kind="stable")
        return values[order], shares[order]


@record
class Chains:
    """The `fits` of the equations after so many `cycles`, and each gap's imputed `values`, as (chains, cells)."""

    fits: list[EquationFit]
    values: list[Floats]
    cycles: int = 0


@dataclass(frozen=True)
class Imputer:
    """One site's part in imputing some columns.

    Attributes
    ----------
    schema, rows, gaps
        The agreed columns, the site's rows, and the columns to impute.
    terms, wild
        The model's terms but for an intercept, and the deviations beyond which a number is drawn in.
    family, sample, curvature
        The model's likelihood, the rows' outcomes and shares, and the curvature of a usual row's loss.
    count, seed
        The number of imputations, and the run's seed.
    has_site_intercepts
        Whether each site has its own intercept in the columns' equations.
    identities
        A number for each row, from which its draws follow. So they do not depend on which site holds it.
    person_rows
        The most that the shares of one group add up to.
    """

    schema: Schema
    rows: Rows
    gaps: Sequence[Gap]
    terms: Sequence[Term]
    wild: float
    family: Family
    sample: Sample
    curvature: float
    count: int
    seed: int
    has_site_intercepts: bool
    identities: NDArray[np.uint64]
    person_rows: float = 1.0

    def start(self, site: Site) -> Chains:
        """Fill the gaps from each column's own distribution. No outcome is read."""
        fits = [equation.start(self.count) for _, _, equation in self._equations]
        return self._drawn(site, Chains(fits, [np.zeros((self.count, own.sum())) for own in self._missing]))

    def run(self, site: Site) -> list[Floats]:
        """Give each gap's imputed values at this site, as (imputations, missing cells). It takes `CYCLES` rounds."""
        rows = self.person_rows
        releases = [
            Release("imputation gradients", "moments", per_row=rows, repeats=CYCLES),
            Release("imputation curvatures", "moments", per_row=rows, repeats=CYCLES * len(self._equations)),
            # These are random and add up to zero, so a reader gains from the root of their number.
            Release("imputations' differences", "moments", per_row=rows, repeats=math.sqrt(CYCLES * self.count)),
        ]
        noises = list(map(site.noise, releases))
        columns = [
            (self.schema.categorical if gap.is_category else self.schema.numeric)[gap.place] for gap in self.gaps
        ]
        root = math.sqrt(max(1 - max(column.missing for column in columns) / self.schema.rows, 0.02))
        momentum = (1 - root) / (1 + root)

        def cycle(chains: Chains) -> Chains:
            found: list[tuple[Floats, ...]] = []

            def total(part: int) -> list[Floats]:
                def own() -> list[Floats]:
                    found[:] = found or list(self._own_sums(chains))
                    return [each[part] for each in found]

                return site.sum(releases[part], own)

            totals = site.together(*(partial(total, part) for part in range(len(releases))))
            rng, done = np.random.default_rng([self.seed, chains.cycles]), chains.cycles + 1
            fits = [
                equation.stepped(fit, sums, noises, done, momentum, rng)
                for (_, _, equation), fit, *sums in zip(self._equations, chains.fits, *totals, strict=True)
            ]
            return self._drawn(site, Chains(fits, chains.values, done))

        return site.loop("imputation", cycle, site.once(self.start, site), CYCLES).values

    def completed(self, values: Sequence[Floats], chains: slice) -> Rows:
        """Give the site's rows once for each of some chains, one after another, with their gaps filled."""
        count = len(range(self.count)[chains])
        numbers, codes = np.tile(self.rows.numbers, (count, 1)), np.tile(self.rows.codes, (count, 1))
        for gap, missing, own in zip(self.gaps, self._missing, values, strict=True):
            (codes if gap.is_category else numbers)[np.tile(missing, count), gap.place] = own[chains].ravel()
        return Rows(numbers, codes)

    @cached_property
    def _missing(self) -> list[Booleans]:
        return [np.isnan(gap.cells(self.rows)) for gap in self.gaps]

    @cached_property
    def _equations(self) -> list[tuple[int, int, Equation]]:
        """Each equation, after the place of its gap and of its level. The outcome's is last, and has -1 for both."""

        def inputs(is_read: Sequence[bool], has_site_intercepts: bool) -> Integers:
            return np.flatnonzero([*is_read, not has_site_intercepts])

        equations, least, has_own = [], INDICATOR_SPREAD**2, self.has_site_intercepts
        for place, gap in enumerate(self.gaps):
            own, (_, shares) = inputs([not gap.is_in(term) for term in self.terms], has_own), self._levels[place]
            if not len(shares):
                equations.append((place, 0, Equation(Normal(), 1.0, own, 0.0, has_own)))
            for level in range(1, len(shares)):
                offset = float(logit(shares[level] / (shares[0] + shares[level])))
                equations.append((place, level, Equation(Binomial(), least, own, offset, has_own)))

        family, sample, curvature = self.family, self.sample, max(self.curvature, least)
        if family.has_identity_link:  # an installed family has no scale, so the usual one stands in for it
            family, curvature = Normal(), 1.0
        elif family.has_log_link and family.has_intercept:
            family = Poisson()
        own, times = (
            inputs([True] * len(self.terms), sample.stratified),
            None if family.has_intercept else sample.labels,
        )
        return [*equations, (-1, -1, Equation(family, curvature, own, sample.offsets, sample.stratified, times))]

    @cached_property
    def _levels(self) -> list[tuple[Floats, Floats]]:
        return [gap.levels(self.schema) for gap in self.gaps]

    @cached_property
    def _outcomes(self) -> Floats:
        return self.sample.labels if self.family.has_intercept else self.family.events(self.sample).astype(np.float64)

    @cached_property
    def _moments(self) -> Floats:
        """About each term's mean, and the spread by which it is divided."""
        moments = np.ones((2, len(self.terms)))
        for place, term in enumerate(self.terms):
            for factor in term:
                counts = self.schema.categorical[factor.place].counts if factor.level is not None else None
                moments[:, place] *= (
                    (0, 1) if counts is None else (counts[factor.level] / counts.sum(), INDICATOR_SPREAD)
                )
        return np.column_stack([moments, (0, 1)])

    def _batches(self) -> Iterator[slice]:
        size = max(_ROWS_AT_ONCE // max(len(self.rows), 1), 1)
        return (slice(first, min(first + size, self.count)) for first in range(0, self.count, size))

    def _design(self, rows: Rows, chains: slice) -> Floats:
        """The centred terms and then an intercept, of some chains' rows, as (chains, rows, terms + 1)."""
        (means, spreads), count = self._moments, chains.stop - chains.start
        matrix = (design_matrix(self.schema, rows, [*self.terms, ()], wild=self.wild) - means) / spreads
        return np.asarray(matrix.reshape(count, len(rows) // count, len(means)))

    def _labels(self, place: int, level: int, rows: Rows, chains: slice, cycles: int) -> tuple[Floats, Floats]:
        """An equation's labels in some chains' completed rows, and how much each counts in it after so many cycles."""
        shares = self.sample.shares
        if cycles < FIRST_CYCLES:
            is_imputed = np.any(self._missing, axis=0) if place < 0 else self._missing[place]
            shares = shares * np.where(is_imputed, FIRST_SHARE * (cycles > 0 or place < 0), 1)
        if place < 0:
            return self._outcomes, shares
        gap, (values, _) = self.gaps[place], self._levels[place]
        cells = gap.cells(rows).reshape(chains.stop - chains.start, len(self.rows))
        if not level:
            return Factor(gap.place).values(self.schema, rows, False, self.wild).reshape(cells.shape), shares
        if not gap.is_category:
            cells = np.where(np.abs(cells - values[0]) < np.abs(cells - values[1]), values[0], values[1])
        return 1.0 * (cells == values[level]), shares * ((cells == values[0]) | (cells == values[level]))

    def _own_sums(self, chains: Chains) -> Iterator[tuple[Floats, ...]]:
        """For each equation: its gradient with its rows, its Hessian's triangle, and the chains' differences."""
        batches = []
        for batch in self._batches():
            rows = self.completed(chains.values, batch)
            design, pairs = self._design(rows, batch), zip(self._equations, chains.fits, strict=True)
            batches.append(
                [
                    own.sums(design, *self._labels(place, level, rows, batch, chains.cycles), fit, batch)
                    for (place, level, own), fit in pairs
                ]
            )
        for parts in zip(*batches, strict=True):
            gradients = np.concatenate([gradient for gradient, _ in parts])
            mean, hessian = gradients.mean(axis=0), sum(hessian for _, hessian in parts) / self.count
            yield mean, triangle_of(np.asarray(hessian)), (gradients - mean)[:, :-1]

    def _drawn(self, site: Site, chains: Chains) -> Chains:
        """Draw the site's intercepts and its missing cells, in every chain."""
        key, values = self._key(site, chains), [own.copy() for own in chains.values]
        salts = np.random.default_rng([key, 0]).integers(2**63, size=(len(self.gaps), self.count), dtype=np.uint64)
        shifts = np.random.default_rng([key, 1 + site.index]).standard_normal((len(self._equations), self.count))
        for batch in self._batches():
            for place, cells in self._swept(chains, batch, salts[:, batch, None], shifts[:, batch, None]):
                values[place][batch] = cells
        return replace(chains, values=values)

    def _swept(
        self, chains: Chains, batch: slice, salts: NDArray[np.uint64], shifts: Floats
    ) -> Iterator[tuple[int, Floats]]:
        """Draw each gap's cells in turn in some chains, given the latest values of the others."""
        rows, (*_, outcome), fit = self.completed(chains.values, batch), self._equations[-1], chains.fits[-1]
        design, drawn = self._design(rows, batch), fit.drawn[batch]

        def scores_of(number: int) -> Floats:
            place, level, equation = self._equations[number]
            labels, shares = self._labels(place, level, rows, batch, chains.cycles)
            fitted = equation.fitted(design, labels, shares, chains.fits[number].drawn[batch])
            return np.asarray(fitted.scores + shifts[number] / np.sqrt(fitted.precisions))

        def redrawn(missing: Booleans, number: int, scores: Floats, slopes: Floats) -> Floats:
            """Draw a site's intercept again, from its observed cells and from the outcomes of its `missing` ones.

            Imputed cells would hold it where it began, which at a site with few values is anywhere. Unless the outcome
            has the site's intercept too, that error would draw the column's effect towards none.
            """
            place, level, equation = self._equations[number]
            labels, shares = self._labels(place, level, rows, batch, cycles=0)  # when only the observed cells count
            own = chains.fits[number].drawn[batch]
            loss, of_missing = equation.loss(scores, labels, own), self.sample.shares[missing]
            intercepts = (scores - equation.scores(design, own) - equation.offsets)[:, 0]
            gradients = intercepts + (loss.gradient * shares).sum(axis=1) - slopes @ of_missing
            precisions = 1 + (loss.curvature * shares).sum(axis=1) + slopes**2 @ of_missing
            steps = (gradients / precisions).clip(-LONGEST_STEP, LONGEST_STEP)
            return np.asarray(scores - steps[:, None] + shifts[number] / np.sqrt(precisions)[:, None])

        levels = scores_of(-1) - outcome.scores(design, drawn)  # the offsets, and what the site adds
        # An outcome far from its mean counts for less in its equation's variance, and so must say less of its row.
        loss = outcome.loss(levels + outcome.scores(design, drawn), self._outcomes, drawn)
        trusts = within(outcome.surprises(loss, drawn), LONGEST_GRADIENT**2)

        def draw(place: int, gap: Gap, missing: Booleans) -> Floats:
            own = [number for number, (of_gap, _, _) in enumerate(self._equations) if of_gap == place]
            scores, tiled = np.array([*map(scores_of, own)]), np.tile(missing, len(drawn))
            hashes = hash_array((salts[place] ^ self.identities[missing]).ravel()).reshape(len(drawn), -1)
            offsets, choices = (((hashes >> np.uint64(bits) & np.uint64(2**32 - 1)) + 0.5) / 2**32 for bits in (0, 32))

            def design_at(cells: Floats | float) -> Floats:
                (rows.codes if gap.is_category else rows.numbers)[tiled, gap.place] = np.ravel(cells)
                return self._design(rows[tiled], batch)

            def scores_at(cell: float) -> Floats:
                return np.asarray(levels[:, missing] + outcome.scores(design_at(cell), drawn))

            def loss_at(scores: Floats) -> Loss:
                return outcome.loss(scores, self._outcomes[missing], drawn).weighted(trusts[:, missing])

            def weighed(predicted: Floats) -> tuple[Floats, Floats, Floats]:
                """The candidates, their log chances, and each outcome's log-likelihood's slope by those scores."""
                values, _ = self._levels[place]
                if len(values):
                    priors = np.array([np.zeros_like(offsets), *predicted])
                    logs = priors - loss_at(np.array([*map(scores_at, values)])).value
                    return values[:, None, None], logs, (softmax(logs, axis=0) - softmax(priors, axis=0))[1:]
                column, variances = self.schema.numeric[gap.place], np.exp(chains.fits[own[0]].drawn[batch, -1:])
                start = scores_at(column.centre)
                slopes = scores_at(column.centre + column.scale) - start
                steps = math.inf if outcome.family.is_least_squares else LONGEST_STEP
                candidates, logs = lattice(predicted[0], variances, start, slopes, loss_at, steps, offsets)
                means = (candidates * softmax(logs, axis=0)).sum(axis=0)
                return column.centre + column.scale * candidates, logs, (means - predicted) / variances

            if self.has_site_intercepts and not self.sample.stratified:
                scores = np.array([*map(partial(redrawn, missing), own, scores, weighed(scores[..., missing])[2])])
            candidates, logs, _ = weighed(scores[..., missing])
            chosen = (np.cumsum(softmax(logs, axis=0), axis=0)[:-1] < choices).sum(axis=0)
            cells = np.take_along_axis(np.broadcast_to(candidates, logs.shape), chosen[None], axis=0)[0]
            design[:, missing] = design_at(cells)
            return np.asarray(cells)

        for place, (gap, missing) in enumerate(zip(self.gaps, self._missing, strict=True)):
            if missing.any():
                yield place, draw(place, gap, missing)

    def _key(self, site: Site, chains: Chains) -> int:
        """The seed of a cycle's cells. A deployed site's follows from its secret, so no partner can repeat them."""
        if site.perturbation is None:
            return int(np.random.default_rng([self.seed, chains.cycles, 1]).integers(2**52))
        so_far = np.concatenate([[0.0], *(fit.drawn[0] for fit in chains.fits)])
        return int(site.perturbation.uniforms(so_far, "imputed cells", chains.cycles)[0] * 2**52)


def lattice(
    means: Floats,
    variances: Floats,
    start: Floats,
    slopes: Floats,
    loss_at: Callable[[Floats], Loss],
    longest_step: float,
    offsets: Floats,
) -> tuple[Floats, Floats]:
    """Lay out candidates for numbers whose density is a normal one times an outcome's likelihood.

    The candidates are evenly spaced from a random offset. Their densities add up to the same at any offset, so a choice
    by density is a draw from it, and none need be rejected.

    Parameters
    ----------
    means, variances
        Those of the normal densities.
    start, slopes
        The outcome's score where the number is 0, and its rise for each 1.
    loss_at, longest_step
        The outcome's loss at some scores, and the most by which a Newton step may move those.
    offsets
        A uniform random number for each.

    Returns
    -------
    candidates, logs : ndarray
        The candidates along a new first axis, and their log densities but for a constant.
    """
    modes = means
    for _ in range(_MOST_STEPS):
        loss = loss_at(start + slopes * modes)
        precisions = 1 / variances + slopes**2 * loss.curvature
        steps = ((modes - means) / variances + slopes * loss.gradient) / precisions
        is_far = (
            steps**2 * precisions > 0.25
        )  # each stops by itself, so that no row's draw depends on its site's others
        if not is_far.any():
            break
        modes = modes - is_far * steps / np.maximum(np.abs(slopes * steps) / longest_step, 1)
    candidates = modes + np.add.outer(_LATTICE, offsets) * _SPACING / np.sqrt(precisions)
    return candidates, -((candidates - means) ** 2) / (2 * variances) - loss_at(start + slopes * candidates).value
