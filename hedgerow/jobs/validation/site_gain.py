"""Was joining worth it? The joint model against each site's own, on that site's rows and on everyone's.

The two answer different questions. A site that holds two of ten classes predicts its own rows very well alone, and
would still be lost with the next row of a third class.
"""

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation import comparison
from hedgerow.jobs.validation.baselines import Baselines
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import PredictRows, ScoredRows, ScoreTotals
from hedgerow.numerics.intervals import ratio
from hedgerow.outcomes.classes.scores import Json, headline, plain
from hedgerow.outcomes.classes.tally import BASELINE_BIN_DIVISOR, Tally, choose_bins, count
from hedgerow.storage.records import record

VISITED_ROWS = 1000  # over the whole network; every visitor predicts them all


@record
class Visits:
    """On one sample of the scored rows: each target's tally for the joint model, and for each site's own."""

    joint: list[Tally]
    own: list[list[Tally] | None]


def receive_visitors(site: Site, sample: ScoredRows, joint: PredictRows, baselines: Baselines, local: Folds) -> Visits:
    task = sample.task
    bins = choose_bins(task.schema, divisor=BASELINE_BIN_DIVISOR * site.count)

    def tally(model: PredictRows) -> list[Tally]:
        return [count(forecasts, bins) for forecasts in sample.forecasts(model)]

    own: list[list[Tally] | None] = []
    for index, visitor in enumerate(baselines.visitors):
        if visitor is None:
            own.append(None)
        elif index == site.index and baselines.own:  # at home, a model may score only the rows that it has not seen
            own.append(tally(local.forecaster(task, baselines.own.models(task.schema))))
        else:
            everyone = Folds(np.zeros_like(local.of_rows), 1)
            own.append(tally(everyone.forecaster(task, visitor.models(task.schema))))
    return Visits(tally(joint), own)


def judge(
    schema: Schema, total: ScoreTotals, metrics: Json, visits: Visits | None, held: list[list[list[int]] | None]
) -> Json:
    """Each target's verdict for each site that may be shown. `held` has the classes that each site has labels of."""
    joining: Json = {}
    for place, target in enumerate(schema.targets):
        estimates = headline(total.tallies[place], total.group_size)
        views = {}
        for index, (name, shown) in enumerate(metrics["site_scores"].items()):
            if shown is None or (classes := held[index]) is None:
                continue
            own_rows = {"rows": shown["scores"][target.name]["rows"], **shown["baselines"][target.name]["own"]}
            all_rows = _visit(visits, index, place, total.group_size) or _ceiling(total, place, classes[place])
            lacking = len(target.classes) - len(classes[place])
            views[name] = {"classes_lacking": lacking, "own_rows": own_rows, "all_rows": all_rows}
        informative = comparison.beats_chance(estimates["auc"], total.auc_within_sites(place), len(schema.targets))
        together = {"rows": metrics["scores"][target.name]["rows"], **metrics["baselines"][target.name]["own"]}
        joining[target.name] = {"informative": informative, "all_sites": together, "sites": views}
    _add_verdicts([(each["all_sites"], each["informative"]) for each in joining.values()])
    for view in ("own_rows", "all_rows"):
        _add_verdicts(
            [(site[view], each["informative"]) for each in joining.values() for site in each["sites"].values()]
        )
    return joining


def _visit(visits: Visits | None, index: int, place: int, group_size: float) -> Json | None:
    if visits is None or (own := visits.own[index]) is None:
        return None
    joint = visits.joint[place]
    compared = comparison.compare(headline(joint, group_size), headline(own[place], group_size))
    return {"rows": int(joint.rows.sum()), **compared}


def _ceiling(total: ScoreTotals, place: int, classes: list[int]) -> Json:
    """A model that stays at home still has a ceiling: it is wrong on every row of a class that it has never seen."""
    tally = total.tallies[place]
    rows = tally.rows.sum(axis=1)
    reachable = ratio(tally.rows[:, classes].sum(axis=1), rows, total.group_size)
    lead = ratio(tally.correct.sum(axis=1), rows, total.group_size) - reachable
    # Falling short of a ceiling says nothing about the model beneath it.
    above = comparison.describe_difference(lead) if lead.value > 0 else None
    return {"rows": int(rows.sum()), "accuracy_ceiling": plain(reachable.value), "above_ceiling": above}


def _add_verdicts(entries: list[tuple[Json, bool]]) -> None:
    """All the tests of one view, over every site, score and target, share one false discovery rate."""
    cutoff = comparison.discovery_cutoff([p_value for entry, _ in entries for p_value, _ in comparison.tests_of(entry)])
    for entry, informative in entries:
        entry["verdict"] = comparison.verdict(entry, cutoff, informative)
