"""Follow-up times behind the `OutcomeKind` interface. `FollowUp.labels` says what a label is."""

from collections.abc import Mapping, Sequence

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted, percent, rough
from hedgerow.outcomes.base import UNLABELLED, NamedLevels, Observations, ScoreFormat
from hedgerow.outcomes.families import Poisson
from hedgerow.outcomes.guards import SMALLEST
from hedgerow.outcomes.regression import RegressionKind, multiplied, read_numbers, targets_of
from hedgerow.outcomes.survival import grid, reading, tally
from hedgerow.outcomes.survival.cox import Cox
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.outcomes.survival.scores import SurvivalScorer
from hedgerow.storage.records import AnyArray, Floats, Integers


class SurvivalKind(RegressionKind):
    """A time, and whether the event or the end of observation came at it."""

    formats: Mapping[str, ScoreFormat] = {
        "c_index": ScoreFormat("C-index"),
        "brier": ScoreFormat("Brier score", short_name="Brier"),
        "log_loss": ScoreFormat("log-loss"),
        "mean_risk": ScoreFormat("mean risk", percent),
        "observed_risk": ScoreFormat("observed risk", percent),
        "calibration_ratio": ScoreFormat("observed over expected", rough),
    }
    compared = ("c_index", "brier", "log_loss")
    further_scores = ("observed_risk", "calibration_ratio")
    subgroup_scores = ("c_index", "brier", "mean_risk", *further_scores)
    deciding: Mapping[str, float] = {"log_loss": -0.002}
    loss_score = "log_loss"
    null_name = "overall"
    scorer = SurvivalScorer
    usual_family = Poisson()

    loss = staticmethod(tally.log_losses)
    shifted = staticmethod(multiplied)
    null_model = staticmethod(tally.null_hazards)

    def check(self, table: Table, name: str) -> None:
        reading.check_columns(table, name, reading.status_column(table, name))

    def agree(self, site: Site, table: Table, names: Sequence[str], levels: list[NamedLevels]) -> tuple[FollowUp, ...]:
        return grid.agree_grids(site, table, names)

    def encode(self, target: FollowUp, table: Table) -> Floats:
        return target.labels(*reading.read_follow_up(table, *target.columns))

    def levels(self, target: FollowUp) -> Sequence[str]:
        return "censored", "event"

    def strata(self, target: FollowUp, labels: Floats) -> Integers:
        return np.nan_to_num(labels[:, 1], nan=UNLABELLED).astype(np.int64)

    def strata_to_deal(self, table: Table, name: str) -> Integers:
        times, events = reading.read_follow_up(table, name, reading.status_column(table, name))
        return np.where(np.isnan(times), UNLABELLED, events).astype(np.int64)

    def count(self, target: FollowUp, labels: Floats) -> Floats:
        return grid.count(labels, target.intervals)

    def family(self, target: FollowUp) -> Cox:
        return Cox(target)

    def exact_labels(self, target: FollowUp, table: Table, labels: Floats) -> Floats:
        return read_numbers(table, target.name)

    def guarded(self, target: FollowUp) -> Hazards:
        return Hazards(tally.null_hazards(target.counts))

    def informative(self, target: FollowUp) -> int:
        return min(target.events, target.labelled // 2)

    def link(self, values: Floats) -> Floats:
        """Hazards are proportional, so that of the first interval stands for them all."""
        return np.log(np.maximum(values.T[:1], SMALLEST))

    def observations(self, values: Floats, truth: Floats) -> Observations:
        """An event is a count whose mean is the row's cumulative hazard."""
        expected = np.maximum(tally.cumulative(values, truth), SMALLEST)
        return Observations(truth[:, 1], np.log(expected) - self.link(values))

    def predicted(self, target: FollowUp, values: Floats, threshold: float | None) -> Floats:
        return tally.risks_of(target, values)

    def prediction_columns(
        self, target: FollowUp, values: Floats, threshold: float | None, in_full: bool
    ) -> dict[str, AnyArray]:
        return {f"{target.name}_risk": tally.risks_of(target, values)}

    def at_horizon(self, target: FollowUp, horizon: float) -> FollowUp:
        return target.at(horizon)

    def describe(self, target: FollowUp) -> str:
        return (
            f"status {target.event!r}, {counted(target.intervals, 'interval')} up to {target.cells[-1]:g}, "
            f"horizon {target.horizon:g} {target.unit}"
        ).rstrip()

    def warnings(self, target: FollowUp) -> list[str]:
        found = []
        if target.events >= target.labelled:
            found.append(f"The column {target.event!r} marks an event in every row, so no row is censored.")
        if target.has_untimed:
            found.append(
                f"Some training rows have a status in {target.event!r} but no time in {target.name!r}. They count as "
                "unlabelled, which biases the risks if a time is more often missing for one status."
            )
        return found

    def definitions(self, schema: Schema) -> list[str]:
        grids = "; ".join(f"{target.name!r} with {self.describe(target)}" for target in targets_of(schema)[:3])
        return [
            f"Follow-up was counted on a grid ({grids}), within whose intervals the hazards were taken as constant and "
            "proportional. Censoring was taken to be independent of the risk."
        ]
