"""What numbers, counts and follow-up times share: a model predicts each through one score for each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.data.units import has_units, row_units
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.disclosure.witnesses import rows_beside_labels
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.outcomes.families import Family
from hedgerow.storage.records import AnyArray, Booleans, Floats

LOG_FACTORS = -8.0, 4.0  # a rate that is far too high costs much more than one that is far too low


class RegressionKind(OutcomeKind):
    """A kind of target that methods fit through one score for each row.

    Attributes
    ----------
    usual_family
        The family of each row's loss, unless the run names another.
    """

    usual_family: Family
    linear_name = "linear"
    has_family = True

    def worth_more(self, values: Floats, inputs: Floats, truth: AnyArray) -> bool:
        """Says whether a linear model's residuals follow a curve, or a product of its score and an input.

        These are score tests. The largest must pass about the bound that Bonferroni's rule sets for so many.
        """
        scores = self.link(values)
        observed = self.observations(values, truth)
        loss = self.usual_family.loss(scores + observed.offsets, observed.labels)
        centred = scores[0] - scores.mean()
        bends = np.column_stack([centred**2, centred**3, inputs**2, inputs * centred[:, None]])
        lines = np.column_stack([np.ones(len(centred)), inputs])
        if 2 * lines.shape[1] > len(centred):
            return False
        roots = np.sqrt(loss.curvature).T
        bends = roots * (bends - lines @ np.linalg.lstsq(roots * lines, roots * bends)[0])
        errors = loss.gradient[0] / roots[:, 0]
        variances = np.maximum((bends**2).mean(axis=0) * (errors @ errors), errors**2 @ bends**2) + 1e-6
        return bool(((errors @ bends) ** 2 / variances).max() > 2 * np.log(bends.shape[1]) + 3)


def multiplied(values: Floats, shifts: Floats) -> Floats:
    """Predictions whose logarithms are shifted. The factor is bounded, since an input may lie far out."""
    return np.asarray(values * np.exp(shifts.clip(*LOG_FACTORS)).T)


def targets_of(schema: Schema) -> tuple[Any, ...]:
    """The targets as their own kind's records. The schema's annotation knows only classes."""
    return schema.targets


def read_numbers(table: Table, name: str) -> Floats:
    """Reads a target's values, with NaN where it has none. It refuses numbers in more than one unit."""
    units = row_units(table, name).categories if has_units(table, name).any() else ()
    if len(units) > 1:
        raise BadInput(
            f"The target {table.spelling(name)!r} holds numbers in more than one unit. Convert them to one.",
            f"The units are {listing(units)}.",
        )
    return numbers_of(table, name)


def require_labels(name: str, unit_counts: int, floor: int) -> None:
    """Refuses a target whose labelled rows, or groups, are fewer than the floor."""
    if not unit_counts:
        raise BadInput(f"No site has a label in the target {name!r}. Label some rows first.")
    if Floor(floor).is_small(unit_counts):
        raise BadInput(f"The target {name!r} has fewer labels than min-category-count={floor}. Label more rows.")


def label_floor(table: Table) -> Floor:
    """The floor under which a target is refused. The estimators refuse none, as they keep every class."""
    return Floor(1 if table.settings.keep_rare_classes else table.settings.min_category_count)


def count_labels(site: Site, table: Table, name: str, known: Callable[[], Booleans]) -> int:
    """Count the network's rows that have a target's label, in one exchange. A few rows without one count too.

    Raises
    ------
    BadInput
        If those rows, or their groups, are fewer than the floor.
    """

    def own_counts() -> tuple[int, int, int]:
        return rows_beside_labels(table), int(known().sum()), int(count_units(known() - 1, 1, groups_of(table))[0])

    rows, labelled, units = site.sum(Release("labels", "counts", exact="the numbers of rows and of labels"), own_counts)
    require_labels(name, units, int(label_floor(table).least))
    return Floor(table.settings.min_category_count).unless_few_lack(labelled, rows)
