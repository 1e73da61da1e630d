"""Was joining worth it? The joint model against each site's own, on that site's rows and on everyone's.

The two answer different questions. A site that holds two of ten classes predicts its own rows very well alone, and
would still be lost with the next row of a third class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.baselines import Baselines
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import PredictRows, ScoredRows
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import BASELINE_BIN_DIVISOR, OutcomeKind, ScoreTotals
from hedgerow.storage.records import Integers, record

FALSE_DISCOVERY_RATE = 0.05
SAMPLE_ROWS = 1000  # over the whole network; every site's own model predicts them all


@record
class SampleTallies:
    """On one sample of the scored rows: each target's rows, and its tally for the joint model and each site's own."""

    rows: Integers
    joint: list[Any]
    own: list[list[Any] | None]


def score_local_models(
    site: Site, sample: ScoredRows, joint: PredictRows, baselines: Baselines, local: Folds
) -> SampleTallies:
    task, everyone = sample.task, Folds(np.zeros_like(local.of_rows), 1)

    def tally(model: PredictRows) -> list[Any]:
        return sample.tallies(sample.predictions(model), BASELINE_BIN_DIVISOR * site.count)

    own: list[list[Any] | None] = []
    for index, model in enumerate(baselines.local_models):
        # At home, a model may score only the rows that it has not seen.
        folds, fitted = (local, baselines.own) if index == site.index else (everyone, model)
        own.append(tally(folds.held_out(task, fitted.models(task.schema))) if model and fitted else None)
    return SampleTallies(task.known[sample.rows].sum(axis=0), tally(joint), own)


def judge(
    schema: Schema, total: ScoreTotals, metrics: Json, sample: SampleTallies | None, held: dict[str, Any]
) -> Json:
    """Each target's verdict for each site that may be shown. `held` has the levels that each site has labels of."""
    kind, size = kind_of(schema), total.group_size
    verdicts: Json = {}
    for place, target in enumerate(schema.targets):
        views, rows = {}, metrics["scores"][target.name]["rows"]
        for index, (name, shown) in enumerate(metrics["site_scores"].items()):
            if shown is None or rows is None:
                continue
            own_rows = {"rows": shown["scores"][target.name]["rows"], **shown["baselines"][target.name]["own"]}
            if sample and (own := sample.own[index]):
                compared = kind.compare(*(kind.compared_by(each[place], size) for each in (sample.joint, own)))
                all_rows = {"rows": int(sample.rows[place]), **compared}
            else:
                all_rows = {"rows": rows, **kind.ceiling(total.tallies[place], held[name][place], size)}
            lacking = len(kind.levels(target)) - len(held[name][place])
            views[name] = {"classes_lacking": lacking, "own_rows": own_rows, "all_rows": all_rows}
        together = {"rows": rows, **metrics["baselines"][target.name]["own"]}
        verdicts[target.name] = {
            "informative": rows is not None and kind.informative(total, place),
            "all_sites": together,
            "sites": views,
        }
    _add_verdicts([(each["all_sites"], each["informative"]) for each in verdicts.values()], kind)
    for view in ("own_rows", "all_rows"):
        entries = [(site[view], each["informative"]) for each in verdicts.values() for site in each["sites"].values()]
        _add_verdicts(entries, kind)
    return verdicts


def _add_verdicts(entries: list[tuple[Json, bool]], kind: OutcomeKind) -> None:
    """All the tests of one view, over every site, score and target, share one false discovery rate."""
    cutoff = discovery_cutoff([p_value for entry, _ in entries for p_value, _ in tests_of(entry, kind)])
    for entry, informative in entries:
        entry["verdict"] = verdict(entry, kind, cutoff, informative)


def discovery_cutoff(p_values: Sequence[float]) -> float:
    """The largest p-value that Benjamini and Hochberg's rule accepts, or -1."""
    ordered = np.sort(p_values)
    accepted = ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return float(ordered[accepted].max(initial=-1.0))


def tests_of(comparison: Json, kind: OutcomeKind) -> list[tuple[float, float]]:
    """Each test behind a verdict: its p-value, and its difference in units of the smallest gain."""
    differences = comparison.get("differences", {})
    tests = [(differences.get(name), smallest) for name, (_, smallest) in kind.deciding.items()]
    tests.append((comparison.get("above_ceiling"), 0.005))
    return [(test["p_value"], test["value"] / unit) for test, unit in tests if test and test["p_value"] is not None]


def verdict(comparison: Json, kind: OutcomeKind, cutoff: float, informative: bool) -> str:
    """One of `gain`, `loss`, `mixed`, `no detectable gain` and `not measured`."""
    if not (tests := tests_of(comparison, kind)):
        return "not measured"
    sizes = [size for p_value, size in tests if p_value <= cutoff]
    gain, loss = informative and any(size >= 1 for size in sizes), any(size <= -1 for size in sizes)
    if gain:
        return "mixed" if loss else "gain"
    return "loss" if loss else "no detectable gain"
