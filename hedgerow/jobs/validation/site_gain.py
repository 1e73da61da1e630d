"""Was joining worth it? The adapted model against the site alone, on that site's own held-out rows.

A second view, which decides no headline, asks how the site alone would cope with everyone's rows. A site that holds two
of ten classes predicts its own rows very well, and would still be lost with the next row of a third class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.jobs.validation.scoring import constants_of
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import OutcomeKind, ScoreTotals

FALSE_DISCOVERY_RATE = 0.05
# Cross-validated differences vary more than their intervals say when the labels are noise, so this test is strict.
SIGNAL_LEVEL = 0.01
SMALLEST_LEAD = 0.005  # over a ceiling


def judge(schema: Schema, total: ScoreTotals, metrics: Json, held: dict[str, Any]) -> Json:
    """Each target's verdict for each site that may be shown. `held` has the levels that each site has labels of."""
    kind = kind_of(schema)
    verdicts: Json = {}
    together, own_rows, all_rows = [], [], []
    for place, target in enumerate(schema.targets):
        name = target.name
        views: Json = {}
        rows, adapted = metrics["scores"][name]["rows"], metrics["adapted"][name]
        null, level = metrics["baselines"][name][kind.null_name], SIGNAL_LEVEL / len(schema.targets)
        constants = [adapted["against"][each] for each in constants_of(schema)]
        no_worse = all(size >= 0 for _, size in tests_of(null, kind))
        informative = no_worse and all(verdict(each, kind, level) == "gain" for each in constants)
        for site, shown in metrics["site_scores"].items() if rows is not None else ():
            if shown is not None:
                ceiling = kind.ceiling(total.tallies[place], held[site][place], total.group_size)
                views[site] = {
                    "classes_lacking": len(kind.levels(target)) - len(held[site][place]),
                    "own_rows": {"rows": shown["scores"][name]["rows"], **shown["adapted"][name]["against"]["own"]},
                    "all_rows": {"rows": rows, **ceiling},
                }
                own_rows.append((views[site]["own_rows"], informative))
                all_rows.append((views[site]["all_rows"], verdict(null, kind, level) == "gain"))
        all_sites = {"rows": rows, **adapted["against"]["own"]}
        together.append((all_sites, informative))
        verdicts[name] = {"informative": informative, "all_sites": all_sites, "sites": views}
    for view in (together, own_rows, all_rows):
        _add_verdicts(view, kind)
    for each in verdicts.values():
        each["verdict"] = overall([each["all_sites"], *(site["own_rows"] for site in each["sites"].values())])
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
    tests.append((comparison.get("above_ceiling"), SMALLEST_LEAD))
    return [(test["p_value"], test["value"] / unit) for test, unit in tests if test and test["p_value"] is not None]


def verdict(comparison: Json, kind: OutcomeKind, cutoff: float, informative: bool = True) -> str:
    """One of `gain`, `loss`, `mixed`, `no detectable gain` and `not measured`."""
    if not (tests := tests_of(comparison, kind)):
        return "not measured"
    sizes = [size for p_value, size in tests if p_value <= cutoff]
    return _named(informative and any(size >= 1 for size in sizes), any(size <= -1 for size in sizes))


def overall(entries: list[Json]) -> str:
    """The verdict behind the headline, from those of the sites together and of each. No gain outvotes a loss."""
    if (found := {entry["verdict"] for entry in entries}) == {"not measured"}:
        return "not measured"
    return _named(bool(found & {"gain", "mixed"}), bool(found & {"loss", "mixed"}))


def _named(gain: bool, loss: bool) -> str:
    if gain:
        return "mixed" if loss else "gain"
    return "loss" if loss else "no detectable gain"
