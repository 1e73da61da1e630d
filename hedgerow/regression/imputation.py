"""Multiple imputation by chained equations, from sums that bear noise. The imputed values stay at the site.

Each column with gaps has an *equation*: a regression of its observed values on the model's other terms and on the
outcome, with an intercept for each site that is drawn towards the others'. A number's is linear. A category has a
logistic one for each level against the commonest (Begg and Gray, 1984). Each imputation is a *chain*, and one round
takes every chain through one *cycle*:

1. The sites sum each equation's gradient and Hessian, averaged over the chains, and take a Newton step. Sums for each
   chain would repeat the observed cells so often that the noise had to drown them.
2. Beside those goes each chain's gradient less that average, which only the imputed cells move. It gives the chain the
   estimate that its own imputations would, to first order.
3. Each chain draws its parameters around that estimate. Each site then draws its intercept and its missing cells.

The last steps are averaged, which takes most of their noise away. What is left counts as part of the draw.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy.special import logit, ndtri

from hedgerow.data.encoding import MISSING, Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import symmetric, triangle_of
from hedgerow.outcomes.families import Binomial, Family, Normal
from hedgerow.regression.design import Term, design_matrix
from hedgerow.storage.records import Booleans, Floats, record

CYCLES = 10
CYCLES_ALONE = 6  # of a single column, whose equations wait for no other's imputations
AVERAGED_CYCLES = 4
LARGEST_INPUT = 4.0  # in deviations
LONGEST_GRADIENT = 4.0  # times a usual row's
LONGEST_STEP = 1.25  # in a usual row's log odds
INDICATOR_SPREAD = 0.5  # of a level, and of a binary label's residual, so that a rare one's rows stay under the noise
LEAST_VARIANCE = 1e-4  # that an equation leaves of a standardised number
_INTERCEPT_STEPS = 8
_ROWS_AT_ONCE = 200_000  # of all the chains together, which bounds the memory


@dataclass(frozen=True)
class Gap:
    """A column to impute.

    Attributes
    ----------
    place, is_category
        Its place among the schema's categorical columns, or else among its numeric ones.
    terms
        The model's terms that do not read it.
    partners
        The terms that it is crossed with. Their products with the outcome are inputs too (Tilling et al., 2016).
    """

    place: int
    is_category: bool
    terms: tuple[Term, ...]
    partners: tuple[Term, ...] = ()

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
class EquationFit:
    """One equation under way, which is the same at every site.

    Attributes
    ----------
    weights, hessian, variance
        The estimate, the Hessian of its loss, and the residual variance. That of a logistic equation is 1.
    drawn, variances
        Each chain's draw of the weights, as (chains, inputs), and of the variance.
    """

    weights: Floats
    hessian: Floats
    variance: float
    drawn: Floats
    variances: Floats


@record
class Chains:
    """The `fits` of the equations after so many `cycles`, and each gap's imputed `values`, as (chains, cells)."""

    fits: list[EquationFit]
    values: list[Floats]
    cycles: int = 0


@dataclass(frozen=True)
class _Equation:
    """The regression of the `labels` of some `rows` of the gap at a `place`. With no weights, it predicts `offset`."""

    place: int
    family: Family
    rows: Booleans
    labels: Floats
    offset: float

    @property
    def spread(self) -> float:
        """The size of a usual row's residual, over the residual deviation."""
        return 1.0 if self.family.has_dispersion else INDICATOR_SPREAD


@dataclass(frozen=True)
class Imputer:
    """One site's part in imputing some columns.

    Attributes
    ----------
    schema, rows, gaps
        The agreed columns, the site's rows, and the columns to impute.
    outcomes
        What stands for each row's outcome in the equations, as centred columns that vary by about 1.
    count, seed
        The number of imputations, and the run's seed.
    has_site_intercepts
        Whether each site has its own intercept in the equations.
    identities
        A number for each row, from which its draws follow. So they do not depend on which site holds it.
    shares, person_rows
        How much each row counts in the sums, and the most that the shares of one group add up to.
    """

    schema: Schema
    rows: Rows
    gaps: Sequence[Gap]
    outcomes: Floats
    count: int
    seed: int
    has_site_intercepts: bool
    identities: NDArray[np.uint64]
    shares: Floats
    person_rows: float = 1.0

    @property
    def cycles(self) -> int:
        """How many cycles `run` takes, at one round for each."""
        return CYCLES if len(self.gaps) > 1 else CYCLES_ALONE

    def start(self, site: Site) -> Chains:
        """Fill the gaps from each column's own distribution."""
        fits = []
        for equation in self._equations:
            gap = self.gaps[equation.place]
            width = len(gap.terms) + self.outcomes.shape[1] * (1 + len(gap.partners)) + (not self.has_site_intercepts)
            drawn = np.zeros((self.count, width))
            fits.append(EquationFit(np.zeros(width), np.zeros((width, width)), 1.0, drawn, np.ones(self.count)))
        return self._drawn(site, Chains(fits, [np.zeros((self.count, own.sum())) for own in self._missing]))

    def run(self, site: Site) -> list[Floats]:
        """Give each gap's imputed values at this site, as (imputations, missing cells)."""
        cycles, rows = self.cycles, self.person_rows
        releases = [
            Release("imputation gradients", "moments", per_row=rows, repeats=cycles),
            Release("imputation curvatures", "moments", per_row=rows, repeats=cycles * len(self._equations)),
            # These are random and add up to zero, so a reader gains from the root of their number.
            Release("imputations' differences", "moments", per_row=rows, repeats=math.sqrt(cycles * self.count)),
        ][: 3 if len(self.gaps) > 1 else 2]
        noises = [*map(site.noise, releases), 0.0][:3]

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
                self._stepped(equation, fit, done, noises, rng, *sums)
                for equation, fit, *sums in zip(self._equations, chains.fits, *totals, strict=True)
            ]
            return self._drawn(site, Chains(fits, chains.values, done))

        return site.loop("imputation", cycle, site.once(self.start, site), cycles).values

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
    def _equations(self) -> list[_Equation]:
        equations = []
        for place, (gap, missing) in enumerate(zip(self.gaps, self._missing, strict=True)):
            cells, (values, shares) = gap.cells(self.rows), gap.levels(self.schema)
            if not len(values):
                column = self.schema.numeric[gap.place]
                labels = (cells[~missing] - column.centre) / column.scale
                equations.append(_Equation(place, Normal(), ~missing, labels, 0.0))
                continue
            nearest = np.abs(np.nan_to_num(cells)[:, None] - values).argmin(axis=1)
            for level in range(1, len(values)):
                rows = ~missing & np.isin(nearest, (0, level))
                offset = float(logit(shares[level] / (shares[0] + shares[level])))
                equations.append(_Equation(place, Binomial(), rows, 1.0 * (nearest[rows] == level), offset))
        return equations

    def _batches(self) -> Iterator[slice]:
        size = max(_ROWS_AT_ONCE // max(len(self.rows), 1), 1)
        return (slice(first, min(first + size, self.count)) for first in range(0, self.count, size))

    def _inputs(self, gap: Gap, values: Sequence[Floats], chains: slice) -> Floats:
        """The inputs of a gap's equations, as (chains, rows, inputs)."""
        terms, shape = (*gap.terms, *gap.partners), (chains.stop - chains.start, len(self.rows))
        means, spreads = np.ones((2, len(terms)))
        for place, term in enumerate(terms):
            for factor in term:
                counts = self.schema.categorical[factor.place].counts if factor.level is not None else None
                means[place] *= 0 if counts is None else counts[factor.level] / counts.sum()
                spreads[place] *= 1 if counts is None else INDICATOR_SPREAD
        matrix = (design_matrix(self.schema, self.completed(values, chains), terms) - means) / spreads
        own, partners = np.split(matrix.reshape(*shape, len(terms)), [len(gap.terms)], axis=2)
        outcomes = np.broadcast_to(self.outcomes, (*shape, self.outcomes.shape[1]))
        crossed = [outcomes * partners[..., [place]] for place in range(len(gap.partners))]
        ones = np.ones((*shape, int(not self.has_site_intercepts)))
        return np.concatenate([own, outcomes, *crossed, ones], axis=2).clip(-LARGEST_INPUT, LARGEST_INPUT)

    def _intercepts(
        self, equation: _Equation, scores: Floats, variances: Floats | float
    ) -> tuple[Floats, Floats, Loss]:
        """Each chain's most probable intercept for this site, its curvature, and the rows' loss there.

        Its prior has a deviation of 1: the whole column's, or one in the log odds. So a site's own values soon decide
        it, and a site without any draws it from that prior.
        """
        intercepts, shares = np.zeros(len(scores)), self.shares[equation.rows]
        steps = 1 if equation.family.is_least_squares else _INTERCEPT_STEPS
        for step in range(steps * self.has_site_intercepts + 1):
            loss = equation.family.loss(scores + intercepts[:, None], equation.labels)
            curvatures = loss.curvature @ shares + variances
            if step < steps and self.has_site_intercepts:
                change = (loss.gradient @ shares + variances * intercepts) / curvatures
                intercepts -= change if steps == 1 else change.clip(-1.5, 1.5)
        return intercepts, curvatures if self.has_site_intercepts else np.full(len(scores), np.inf), loss

    def _own_sums(self, chains: Chains) -> Iterator[tuple[Floats, ...]]:
        """For each equation: its gradient with the sizes, its Hessian's triangle, and the chains' differences."""
        for place, gap in enumerate(self.gaps):
            own = [pair for pair in zip(self._equations, chains.fits, strict=True) if pair[0].place == place]
            batches = []
            for batch in self._batches():
                inputs = self._inputs(gap, chains.values, batch)
                batches.append([self._sums_of(equation, fit, inputs[:, equation.rows]) for equation, fit in own])
            for parts in zip(*batches, strict=True):
                gradients = np.concatenate([gradient for gradient, _ in parts])
                mean, hessian = gradients.mean(axis=0), sum(hessian for _, hessian in parts) / self.count
                yield mean, triangle_of(np.asarray(hessian)), (gradients - mean)[:, :-2]

    def _sums_of(self, equation: _Equation, fit: EquationFit, inputs: Floats) -> tuple[Floats, Floats]:
        """Some chains' gradients, each followed by two sizes, and the sum of their Hessians. A usual row adds about 1.

        The sizes are the rows, less what the site's intercept uses up, and how far their squared residuals exceed that.
        """
        shares, width = self.shares[equation.rows], inputs.shape[2]
        _, curvatures, loss = self._intercepts(equation, inputs @ fit.weights + equation.offset, fit.variance)
        residuals, weights = loss.gradient / (equation.spread * math.sqrt(fit.variance)), loss.curvature * shares
        means = (weights[:, None, :] @ inputs) / curvatures[:, None, None]
        centred = inputs - means
        lengths = np.abs(residuals) * np.sqrt((centred**2).mean(axis=2))
        gradients = (residuals * within(lengths, LONGEST_GRADIENT) * shares)[:, None, :] @ centred
        gradients += (residuals @ shares).clip(-LONGEST_GRADIENT, LONGEST_GRADIENT)[:, None, None] * means

        rooted = (centred * np.sqrt(weights)[..., None]).reshape(-1, width)
        hessian = (rooted.T @ rooted + fit.variance * means[:, 0].T @ means[:, 0]) / equation.spread**2
        freedom = shares.sum() - weights.sum(axis=1) / curvatures
        excess = np.minimum(residuals**2, LONGEST_GRADIENT**2) @ shares - freedom
        return np.column_stack([gradients[:, 0], freedom, excess * equation.family.has_dispersion / 2]), hessian

    def _stepped(
        self,
        equation: _Equation,
        fit: EquationFit,
        cycle: int,
        noises: Sequence[float],
        rng: np.random.Generator,
        sums: Floats,
        triangle: Floats,
        differences: Floats | None = None,
    ) -> EquationFit:
        """Take an equation's step from the network's totals, and draw each chain's parameters."""
        (gradient_noise, hessian_noise, difference_noise), width = noises, len(fit.weights)
        gradient, (rows, excess) = sums[:-2], sums[-2:]
        rows = max(rows, 2 * gradient_noise, width + 3)
        gain = 1 / max(cycle - (self.cycles - min(AVERAGED_CYCLES, self.cycles // 2)), 1)

        # Later Hessians count for more. No direction gets less than the largest eigenvalue of the noise that is left.
        hessian = fit.hessian + (symmetric(triangle) - fit.hessian) * 2 / (cycle + 1)
        values, vectors = np.linalg.eigh(hessian)
        prior = fit.variance / equation.spread**2  # that of a deviation of 1 on each weight, which keeps it finite
        values = np.maximum(values, 2 * hessian_noise * math.sqrt(width * 4 / (3 * cycle + 1))) + prior
        covariance, unit = (vectors / values) @ vectors.T, math.sqrt(fit.variance) / equation.spread
        step = -covariance @ (gradient * unit + prior * fit.weights)
        explained = max(step @ hessian @ step, 0)

        variance, variances = 1.0, np.ones(self.count)
        if equation.family.has_dispersion:
            ratio = (rows + 2 * excess - explained / fit.variance) / (rows - width)
            variance = max(fit.variance * (1 + gain * (float(np.clip(ratio, 0.1, 10)) - 1)), LEAST_VARIANCE)
            freedom = 1 / (1 / (rows - width) + 2 * gain * (gradient_noise / rows) ** 2)
            variances = variance * freedom / rng.chisquare(freedom, self.count)
        else:
            step /= max(math.sqrt(explained / rows) / LONGEST_STEP, 1)
        weights = fit.weights + gain * step

        spreads = np.sqrt(np.maximum(values + gain * gradient_noise**2 - difference_noise**2, 0)) / values
        draws = rng.standard_normal((self.count, width)) @ (vectors * spreads) @ vectors.T
        drawn = weights + draws * np.sqrt(variances)[:, None] / equation.spread
        if differences is not None:
            drawn -= differences @ covariance * unit
        return EquationFit(weights, hessian, variance, drawn, variances)

    def _drawn(self, site: Site, chains: Chains) -> Chains:
        """Draw each gap's cells in turn, given the latest values of the others."""
        values, key = [own.copy() for own in chains.values], self._key(site, chains)
        for place, (gap, missing) in enumerate(zip(self.gaps, self._missing, strict=True)):
            own = [pair for pair in zip(self._equations, chains.fits, strict=True) if pair[0].place == place]
            salts = np.random.default_rng([key, place]).integers(2**63, size=self.count, dtype=np.uint64)
            shifts = np.random.default_rng([key, place, 1 + site.index]).standard_normal((len(own), self.count))
            for batch in self._batches() if missing.any() else ():
                inputs, predicted = self._inputs(gap, values, batch), []
                for (equation, fit), shift in zip(own, shifts, strict=True):
                    scores, variances = (
                        (inputs @ fit.drawn[batch, :, None])[..., 0] + equation.offset,
                        fit.variances[batch],
                    )
                    intercepts, curvatures, _ = self._intercepts(equation, scores[:, equation.rows], variances)
                    predicted.append(
                        scores[:, missing] + (intercepts + shift[batch] * np.sqrt(variances / curvatures))[:, None]
                    )
                hashes = hash_array((salts[batch, None] ^ self.identities[missing]).ravel()).reshape(-1, missing.sum())
                uniforms = ((hashes >> np.uint64(12)) + 0.5) * 2.0**-52
                values[place][batch] = self._cells(gap, predicted, [fit.variances[batch] for _, fit in own], uniforms)
        return replace(chains, values=values)

    def _cells(self, gap: Gap, scores: list[Floats], variances: list[Floats], uniforms: Floats) -> Floats:
        """Turn the scores of a gap's equations, and a uniform number for each cell, into its values."""
        values, _ = gap.levels(self.schema)
        if not len(values):
            column = self.schema.numeric[gap.place]
            return np.asarray(
                column.centre + column.scale * (scores[0] + np.sqrt(variances[0])[:, None] * ndtri(uniforms))
            )
        odds = np.cumsum(np.exp(np.array([np.zeros_like(uniforms), *scores]).clip(-50, 50)), axis=0)
        return np.asarray(values[(odds[:-1] < uniforms * odds[-1]).sum(axis=0)])

    def _key(self, site: Site, chains: Chains) -> int:
        """The seed of a cycle's cells. A deployed site's follows from its secret, so no partner can repeat them."""
        if site.perturbation is None:
            return int(np.random.default_rng([self.seed, chains.cycles, 1]).integers(2**52))
        so_far = np.concatenate([[0.0], *(fit.drawn[0] for fit in chains.fits)])
        return int(site.perturbation.uniforms(so_far, "imputed cells", chains.cycles)[0] * 2**52)
