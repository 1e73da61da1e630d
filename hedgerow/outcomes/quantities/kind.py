"""Numbers and counts behind the `OutcomeKind` interface. A prediction is a row of three: the mean and the two ends."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.formatting import percent, significant
from hedgerow.numerics.evidence import Noise
from hedgerow.outcomes.base import UNLABELLED, NamedLevels, Observations, ScoreFormat
from hedgerow.outcomes.families import Family, Normal, Poisson
from hedgerow.outcomes.guards import GuardedCounts, GuardedNumbers
from hedgerow.outcomes.quantities import agreement, tally
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.quantities.scores import CountScorer, NumberScorer
from hedgerow.outcomes.quantities.tally import NORMAL_END, SMALLEST_MEAN
from hedgerow.outcomes.regression import RegressionKind, multiplied, read_numbers
from hedgerow.storage.records import AnyArray, Floats, Integers

COVERAGE, MOST_WIDENING, MOST_LEVERAGE = 0.9, 1000.0, 0.98
DEALT_STRATA = 10
MOST_TEMPERING = 0.3  # any more would neglect the large counts, which decide the deviance
NOISE_ROWS = 8.0  # what the width of the joint model's intervals is worth, against a site's own residuals
FARTHEST = 6.0  # deviations from its prediction, beyond which a label pulls no harder on its site's correction


class QuantityKind(RegressionKind):
    """What numbers and counts share. `name` is the value of the key `outcome`."""

    name: str
    formats: Mapping[str, ScoreFormat] = {
        "deviance": ScoreFormat("Poisson deviance", significant, short_name="deviance"),
        "rmse": ScoreFormat("RMSE", significant),
        "mae": ScoreFormat("MAE", significant),
        "r2": ScoreFormat("R squared"),
        "relative_error": ScoreFormat("relative squared error"),
        "mean_error": ScoreFormat("mean error", significant),
        "coverage": ScoreFormat("90% intervals cover", percent),
    }
    further_scores = ("mean_error", "coverage")
    subgroup_scores = ("deviance", "rmse", "mae", "r2", *further_scores)
    null_name = "mean"

    def read(self, table: Table, name: str) -> Floats:
        return read_numbers(table, name)

    def check(self, table: Table, name: str) -> None:
        self.read(table, name)

    def agree(self, site: Site, table: Table, names: Sequence[str], levels: list[NamedLevels]) -> tuple[Quantity, ...]:
        return agreement.agree_quantities(site, table, names, self.name)

    def encode(self, target: Quantity, table: Table) -> Floats:
        return target.to_labels(self.read(table, target.name))

    def family(self, target: Quantity) -> Family:
        return self.guarded(target).family

    def exact_labels(self, target: Quantity, table: Table, labels: Floats) -> Floats:
        return (read_numbers(table, target.name) - target.origin) / target.unit

    def label_scale(self, target: Quantity) -> tuple[float, float]:
        return target.origin, target.unit

    def levels(self, target: Quantity) -> Sequence[str]:
        return ["any value"]

    def strata(self, target: Quantity, labels: Floats) -> Integers:
        return np.where(np.isnan(labels), UNLABELLED, 0)

    def strata_to_deal(self, table: Table, name: str) -> Integers:
        """The tenths of the table's own labels."""
        ranks = pd.Series(self.read(table, name)).rank(pct=True, method="max").to_numpy()
        return np.where(np.isnan(ranks), UNLABELLED, np.ceil(np.nan_to_num(ranks) * DEALT_STRATA) - 1).astype(np.int64)

    def halves(self, target: Quantity, labels: Floats) -> Integers:
        return np.where(np.isnan(labels), UNLABELLED, target.to_values(labels) > target.centre)

    def count(self, target: Quantity, labels: Floats) -> Floats:
        bounded = labels.clip(*target.bounds)
        nonzero = np.count_nonzero(labels != target.to_labels(np.zeros(1)))
        return np.array([len(labels), bounded.sum(), bounded @ bounded, nonzero], np.float64)

    def informative(self, target: Quantity) -> int:
        return round(min(target.counts[3], target.labelled / 2))

    def widening(self, joint: Floats, adapted: Floats, truth: Floats, leverages: Floats) -> float:
        """The conformal quantile of the left-out errors, each over its interval's arm.

        Fewer than nine labels have no such quantile, so if one lies outside, they are taken to be normal. An interval
        is never narrowed, because the joint model may have been fitted to these very rows.
        """
        means, lower, upper = adapted.T
        arms = np.maximum(np.where(truth > means, upper - means, means - lower), 1e-12)
        needed = np.sort(np.abs(truth - means) / arms / (1 - np.minimum(leverages, MOST_LEVERAGE)))
        least, rank = self._least_widening(joint, adapted), int(np.ceil(COVERAGE * (len(needed) + 1)))
        if rank <= len(needed):
            widening = needed[rank - 1]
        elif needed[-1] > least:
            freedom = max(len(needed) - leverages.sum(), 1)
            widening = np.sqrt(np.mean(needed**2)) * stdtrit(freedom, (1 + COVERAGE) / 2)
        else:
            widening = least
        return float(np.clip(widening, least, MOST_WIDENING))

    def _least_widening(self, joint: Floats, adapted: Floats) -> float:
        return 1.0

    def widened(self, values: Floats, factor: float) -> Floats:
        return np.asarray(values + (factor - 1) * (values - values[:, :1]))

    def predicted(self, target: Quantity, values: Floats, threshold: float | None) -> Floats:
        return tally.published(target, values)[:, 0]

    def prediction_columns(
        self, target: Quantity, values: Floats, threshold: float | None, in_full: bool
    ) -> dict[str, AnyArray]:
        means, lower, upper = tally.published(target, values).T
        if self.name == "count":
            lower, upper = lower.astype(np.int64), upper.astype(np.int64)
        return {f"{target.name}_predicted": means, f"{target.name}_lower": lower, f"{target.name}_upper": upper}

    def describe(self, target: Quantity) -> str:
        return f"mean {significant(target.centre)}, standard deviation {significant(target.scale)}"

    def definitions(self, schema: Schema) -> list[str]:
        return [
            "The prediction is the mean. Its 90% interval comes from the residuals of rows that were left out of the "
            "fit, scaled by a model of their size. Labels far beyond all but a few others were drawn in for "
            "training. They are scored as they are, unless the score is marked as a lower bound."
        ]


class NumberKind(QuantityKind):
    """A measurement. Methods see it standardised."""

    name = "number"
    scorer = NumberScorer
    usual_family = Normal()
    compared = ("rmse", "mae", "r2")
    deciding: Mapping[str, float] = {"relative_error": -0.001}
    loss_score = "relative_error"

    def guarded(self, target: Quantity) -> GuardedNumbers:
        return GuardedNumbers(*target.bounds, family_name=target.family)

    def null_model(self, counts: Floats) -> Floats:
        """Two rows of the network's variance are added, so that a site with one label has an interval."""
        rows, total, squares, _ = counts
        mean = total / max(rows, 1)
        return np.asarray(mean + np.array([0, -1, 1]) * NORMAL_END * np.sqrt((squares - total * mean + 2) / (rows + 2)))

    def loss(self, values: Floats, truth: Floats) -> Floats:
        return np.asarray((values[:, 0] - truth) ** 2)

    def link(self, values: Floats) -> Floats:
        return values.T[:1]

    def shifted(self, values: Floats, shifts: Floats) -> Floats:
        return values + shifts.T

    def observations(self, values: Floats, truth: Floats) -> Observations:
        """A label that lies far from the others' errors is drawn in."""
        errors, variance = truth - values[:, 0], float(_variances(values).mean()) + 1e-12
        middle = np.median(errors)
        reach = FARTHEST * max(variance**0.5, float(np.quantile(np.abs(errors - middle), 0.9, method="lower")))
        labels = values[:, 0] + errors.clip(middle - reach, middle + reach)
        return Observations(labels, noise=Noise(variance, NOISE_ROWS))


class CountKind(QuantityKind):
    """A whole number from 0 up, with a log link."""

    name = "count"
    scorer = CountScorer
    usual_family = Poisson()
    compared = ("deviance", *NumberKind.compared)
    deciding: Mapping[str, float] = {"deviance": -0.002}
    loss_score = "deviance"

    def read(self, table: Table, name: str) -> Floats:
        return agreement.read_counts(table, name)

    def guarded(self, target: Quantity) -> GuardedCounts:
        excess = min(max(target.scale**2 / target.centre - 1, 0), MOST_TEMPERING)
        return GuardedCounts(float(self.null_model(target.counts)[0]), target.bounds[1], excess, target.family)

    def null_score(self, target: Quantity) -> float:
        return float(np.log(target.centre))

    def informative(self, target: Quantity) -> int:
        """A few large counts may carry most of the weight. This is Kish's effective number of rows."""
        return min(super().informative(target), round(float(target.counts[1] ** 2 / max(target.counts[2], 1))))

    def null_model(self, counts: Floats) -> Floats:
        """Half a count is added, so that a site with none has a finite deviance."""
        rows, total, squares, _ = counts
        mean = (total + 0.5) / max(rows, 1)
        reach = NORMAL_END * np.sqrt(max(squares / max(rows, 1) - mean**2, mean))
        return np.array([mean, max(mean - reach, 0), mean + reach])

    def loss(self, values: Floats, truth: Floats) -> Floats:
        return tally.deviances(values[:, 0], truth)

    def link(self, values: Floats) -> Floats:
        return np.log(np.maximum(values.T[:1], SMALLEST_MEAN))

    shifted = staticmethod(multiplied)

    def _least_widening(self, joint: Floats, adapted: Floats) -> float:
        """An interval is scaled with its mean, but a count's spread falls only as the root of that."""
        return float(max(joint[:, 0].sum() / max(adapted[:, 0].sum(), SMALLEST_MEAN), 1.0) ** 0.5)

    def observations(self, values: Floats, truth: Floats) -> Observations:
        dispersion = max(float(_variances(values).sum() / values[:, 0].sum()), 1.0)
        return Observations(truth, noise=Noise(dispersion, NOISE_ROWS))


def _variances(values: Floats) -> Floats:
    """What the intervals would mean if the labels were normal."""
    return np.asarray(((values[:, 2] - values[:, 1]) / (2 * NORMAL_END)) ** 2)
