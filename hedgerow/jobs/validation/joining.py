"""Decides whether joining was worth it: the adapted model against the site alone, on that site's own held-out rows.

A second view, which decides no headline, asks how the site alone would cope with everyone's rows. A site that holds two
of ten classes predicts its own rows very well, and would still be lost with the next row of a third class.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.jobs.results import CeilingGain, Comparison, Gain, Joining, ScoreSheet, SiteJoining, Verdict
from hedgerow.jobs.validation.scoring import constants_of
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import OutcomeKind

FALSE_DISCOVERY_RATE = 0.05
# Cross-validated differences vary more than their intervals say when the labels are noise, so this test is strict.
SIGNAL_LEVEL = 0.01
SMALLEST_LEAD = 0.005  # in accuracy over a ceiling, since a smaller one would change nothing for a site


class Evidence(NamedTuple):
    """One test behind a verdict. `size` is its difference in units of the smallest gain, so above 0 is better."""

    p_value: float
    size: float


def judge(
    schema: Schema,
    group_size: float,
    overall: ScoreSheet,
    sites: Mapping[str, ScoreSheet | None],
    held: Mapping[str, list[list[int]]],
) -> dict[str, Joining]:
    """Give each target's verdict for the sites together, and for each site that shows its scores.

    Parameters
    ----------
    schema, group_size
        The targets, and how many scored rows count as one observation.
    overall, sites
        The scores of the network, and of each site or None where they are withheld.
    held
        For each site that shows its scores and each target, the levels that it clearly has labels of.
    """
    kind = kind_of(schema)
    shown = {site: sheet for site, sheet in sites.items() if sheet is not None}
    together: dict[str, Comparison] = {}
    own_rows: dict[tuple[str, str], Comparison] = {}
    ceilings: dict[tuple[str, str], Json] = {}
    for place, target in enumerate(schema.targets):
        together[target.name] = overall.adapted_against[target.name]["own"]
        if overall.scores[target.name]["rows"]:
            for site, sheet in shown.items():
                own_rows[target.name, site] = sheet.adapted_against[target.name]["own"]
                scores, levels = overall.scores[target.name], held[site][place]
                ceilings[target.name, site] = kind.ceiling(target, scores, levels, group_size)

    # All the tests of one view, over every site, score and target, share one false discovery rate.
    together_cutoff = _cutoff(evidence_of(each, kind) for each in together.values())
    own_rows_cutoff = _cutoff(evidence_of(each, kind) for each in own_rows.values())
    ceiling_cutoff = _cutoff(map(_ceiling_evidence, ceilings.values()))

    found = {}
    for place, target in enumerate(schema.targets):
        name, rows = target.name, overall.scores[target.name]["rows"]
        beats_null, informative = _has_signal(schema, overall, name)
        by_site = {}
        for site, sheet in shown.items():
            if (name, site) in own_rows:
                ceiling = ceilings[name, site]
                lacking = len(kind.levels(target)) - len(held[site][place])
                has_one_class = kind.has_levels and len(held[site][place]) < 2
                by_site[site] = SiteJoining(
                    lacking,
                    _gain(sheet, name, kind, own_rows_cutoff, informative, has_one_class),
                    CeilingGain(rows, ceiling, verdict(_ceiling_evidence(ceiling), ceiling_cutoff, beats_null)),
                )
        all_sites = _gain(overall, name, kind, together_cutoff, informative)
        headline = overall_verdict([all_sites.verdict, *(each.own_rows.verdict for each in by_site.values())])
        found[name] = Joining(headline, informative, all_sites, by_site)
    return found


def judge_at_home(site: str, own: ScoreSheet, joining: Mapping[str, Joining], kind: OutcomeKind) -> dict[str, Gain]:
    """Give one site's gain for each target, for its own report.

    A site that showed its scores takes the network's verdict. A withheld one adds its tests to those of the sites that
    were shown, and judges itself.
    """
    gains = {target: each.sites[site].own_rows for target, each in joining.items() if site in each.sites}
    unjudged = [target for target in own.adapted_against if target in joining and target not in gains]
    compared = [other.own_rows.alone for each in joining.values() for other in each.sites.values()]
    compared += [own.adapted_against[target]["own"] for target in unjudged]
    cutoff = _cutoff(evidence_of(each, kind) for each in compared)
    return gains | {target: _gain(own, target, kind, cutoff, joining[target].informative) for target in unjudged}


def evidence_of(comparison: Comparison, kind: OutcomeKind) -> list[Evidence]:
    """Give the test of each deciding score that the rows were enough to test."""
    found = []
    for key, smallest_gain in kind.deciding.items():
        difference = comparison.differences[key]
        if difference.value is not None and difference.p_value is not None:
            found.append(Evidence(difference.p_value, difference.value / smallest_gain))
    return found


def verdict(evidence: Sequence[Evidence], cutoff: float, informative: bool = True) -> Verdict:
    """Name what the tests with a p-value up to `cutoff` show. A model that is not `informative` cannot gain."""
    if not evidence:
        return "not measured"
    sizes = [test.size for test in evidence if test.p_value <= cutoff]
    gains = informative and any(size >= 1 for size in sizes)
    loses = any(size <= -1 for size in sizes)
    return _named(gains, loses)


def overall_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """Give the verdict behind the headline, from those of the sites together and of each. No gain outvotes a loss."""
    found = set(verdicts)
    if found == {"not measured"}:
        return "not measured"
    return _named(bool(found & {"gain", "mixed"}), bool(found & {"loss", "mixed"}))


def discovery_cutoff(p_values: Sequence[float]) -> float:
    """Find the largest p-value that Benjamini and Hochberg's rule accepts, or -1 if it accepts none."""
    ordered = np.sort(p_values)
    accepted = ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return float(ordered[accepted].max(initial=-1.0))


def _cutoff(view: Iterable[list[Evidence]]) -> float:
    return discovery_cutoff([test.p_value for evidence in view for test in evidence])


def _has_signal(schema: Schema, overall: ScoreSheet, target: str) -> tuple[bool, bool]:
    """Say whether the joint model beats the null model, and whether the adapted one beats every constant guess."""
    kind, level = kind_of(schema), SIGNAL_LEVEL / len(schema.targets)
    against_null = evidence_of(overall.baselines[target][kind.null_name], kind)
    against_constants = [evidence_of(overall.adapted_against[target][name], kind) for name in constants_of(schema)]
    no_worse = all(test.size >= 0 for test in against_null)
    beats_constants = all(verdict(evidence, level) == "gain" for evidence in against_constants)
    return verdict(against_null, level) == "gain", no_worse and beats_constants


def _gain(
    sheet: ScoreSheet, target: str, kind: OutcomeKind, cutoff: float, informative: bool, has_one_class: bool = False
) -> Gain:
    """Where events are absent or few, a model that denies them wins in nearly every row. That shows no loss."""
    alone, scores = sheet.adapted_against[target]["own"], sheet.scores[target]
    found = verdict(evidence_of(alone, kind), cutoff, informative)
    counts_events = not kind.has_levels or "sensitivity" in scores  # of many classes, a rare one excuses nothing
    lacks_events = has_one_class or (counts_events and scores.get("few_events"))
    # Where every count is 0, the rows hardly differ, so the least gap between two models would pass for certain.
    has_one_value = "r2" in scores and scores["r2"] is None and not scores.get("lower_bounds")
    is_void = (found == "loss" and lacks_events) or (found != "not measured" and has_one_value)
    return Gain(scores["rows"], alone, "no detectable gain" if is_void else found)


def _ceiling_evidence(ceiling: Json) -> list[Evidence]:
    lead = ceiling.get("above_ceiling")
    if not lead or lead["p_value"] is None:
        return []
    return [Evidence(lead["p_value"], lead["value"] / SMALLEST_LEAD)]


def _named(gains: bool, loses: bool) -> Verdict:
    if gains:
        return "mixed" if loses else "gain"
    return "loss" if loses else "no detectable gain"
