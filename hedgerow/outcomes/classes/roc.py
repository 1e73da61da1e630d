"""The area under the ROC curve, and the curve itself, from histograms of scores."""

from dataclasses import replace

import numpy as np

from hedgerow.disclosure.tables import safe_cuts
from hedgerow.numerics.intervals import BLOCKS, Estimate, divide, leave_out, macro_average
from hedgerow.outcomes.classes.tally import ClassTally
from hedgerow.storage.records import Floats, Integers, record

FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2  # densest where ROC curves bend


def areas(histograms: Floats | Integers) -> Floats:
    """Gives P(an event outscores a non-event) + P(a tie) / 2, from histograms whose last axes are (2, bins)."""
    others, events = histograms[..., 0, :], histograms[..., 1, :]
    beaten = np.cumsum(others, axis=-1) - others / 2
    return divide((events * beaten).sum(axis=-1), events.sum(axis=-1) * others.sum(axis=-1))


def auc(tally: ClassTally, group_size: float) -> Estimate:
    """Gives the AUC with its jackknife error. Of several classes it is the mean of each present against the rest."""
    classes = _class_curves(tally)
    fine = tally.fine[classes]
    by_class = areas(fine)  # the AUC itself comes from the fine histograms
    # Its error comes from how the area under the coarse ones moves when each block is left out.
    coarse = leave_out(tally.coarse[:, classes])
    coarse_areas = areas(coarse)
    shifts = coarse_areas - coarse_areas[0]
    estimate = macro_average(by_class + shifts, tally.blocks, minority(tally) / group_size)
    defined = np.isfinite(by_class)
    if not defined.any():
        return estimate
    unseen = _variance_within_bins(fine[defined], coarse.shape[-1]).sum() / defined.sum() ** 2
    return replace(estimate, unseen_variance=float(unseen))


def minority(tally: ClassTally) -> int:
    """Counts the rows outside the largest class, which are what a ranking score really rests on."""
    rows = tally.rows.sum(axis=0)
    return int(rows.sum() - rows.max())


@record
class WeightedAUC:
    """A site's own AUC, times its weight, so that it adds up over sites. `weight` is the site's `minority` rows.

    The other fields are those of an `Estimate`. A variance is multiplied by the weight's square.
    """

    weight: float
    value: float
    unseen_variance: float
    shifts: Floats


def weighted_auc(tally: ClassTally) -> WeightedAUC:
    """Gives one site's term of the AUC within sites."""
    weight = float(minority(tally))
    if not weight:
        return WeightedAUC(0.0, 0.0, 0.0, np.zeros(BLOCKS))
    own = auc(tally, 1)
    return WeightedAUC(weight, weight * own.value, weight**2 * own.unseen_variance, weight * own.shifts)


def auc_within_sites(total: WeightedAUC, blocks: int, group_size: float) -> Estimate:
    """Averages the sites' own AUCs, weighted by their minority rows, from the sum of `weighted_auc`.

    Unlike the overall AUC it gives no credit for recognising a site and recalling its prevalence.
    """
    weight = round(total.weight)
    if not weight:
        return Estimate(np.nan, np.zeros(BLOCKS), blocks, 0)
    value = min(total.value / weight, 1.0)
    return Estimate(value, total.shifts / weight, blocks, weight / group_size, total.unseen_variance / weight**2)


def roc(tally: ClassTally, floor: float) -> Floats | None:
    """Gives the sensitivity at each of the FALSE_POSITIVE_RATES, averaged over the classes present.

    No step of a curve rests on fewer rows than the `floor`. It returns None if that leaves no curve.
    """
    curves = []
    for histogram in tally.fine[_class_curves(tally)]:
        occupied = histogram[:, histogram.any(axis=0)][:, ::-1]
        cuts = safe_cuts(occupied, floor, range(1, occupied.shape[1]))
        reached = np.pad(np.cumsum(occupied, axis=1), ((0, 0), (1, 0)))[:, cuts]
        if cuts and reached[:, -1].all():
            others, events = reached / reached[:, -1:]
            curves.append(np.interp(FALSE_POSITIVE_RATES, others, events))
    return np.asarray(np.mean(curves, axis=0)) if curves else None


def _class_curves(tally: ClassTally) -> slice:
    return slice(tally.rows.shape[1])


def _variance_within_bins(fine: Integers, coarse_bins: int) -> Floats:
    """The part of each area's variance that coarse bins hide by tying their scores.

    Order within a bin is taken as random, so each bin adds Mann and Whitney's variance,
    m n / 12 * (N + 1 - sum(t^3 - t) / (N (N - 1))), where t counts the scores that really tie.
    """
    cells = fine.reshape(len(fine), 2, coarse_bins, -1).astype(np.float64)
    ties, pairs = cells.sum(axis=1), cells.sum(axis=3).prod(axis=1)
    size = ties.sum(axis=2)
    tied = (ties * (ties * ties - 1)).sum(axis=2) / np.maximum(size * (size - 1), 1)
    variance = np.maximum(pairs * (size + 1 - tied), 0).sum(axis=1) / 12
    return np.asarray(variance / cells.sum(axis=(2, 3)).prod(axis=1) ** 2)
