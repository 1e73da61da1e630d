"""Chooses the lines of each table of scores and estimates. The pages and the terminal lay the same lines out."""

from collections.abc import Sequence
from dataclasses import dataclass

from hedgerow.formatting import ABSENT, fixed, p_value
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import KINDS
from hedgerow.report import wording

# Under differential privacy, an estimate would only mislead if its interval is wider than these.
_WIDEST_SHARE = 0.6
_WIDEST_PERFECT_SHARE = 0.1  # noise can push an estimate to its limit
_WIDEST_R_SQUARED = 1.0
_WIDEST_ERROR_RATIO = 3.0  # of the interval's ends

_MOST_PLACES = 13  # a double tells no more decimals apart


@dataclass(frozen=True)
class ScoreLine:
    """One line of a table of scores.

    Attributes
    ----------
    title
        The site, subgroup, target or model that it is about.
    scores
        Its `rows` and scores, or None if they are not shown. `absence` then says why.
    is_total
        Whether it is the line that the others are read against.
    """

    title: str
    scores: Json | None
    absence: str = ""
    is_total: bool = False


@dataclass(frozen=True)
class EstimateLine:
    """One line of a table or forest plot of estimates.

    `estimate` and `interval` are on the scale of the coefficients. `text` and `p` are what is printed.
    """

    label: str
    estimate: float | None
    interval: tuple[float, float] | None
    text: str
    p: str
    is_total: bool = False


def score_keys(metrics: Json, wanted: Sequence[str] = ()) -> list[str]:
    """Choose the columns of a table of scores: the `wanted` ones, or the usual. Points have only a ranking."""
    kind = KINDS[metrics["settings"]["outcome"]]
    if metrics.get("evaluation", {}).get("scale") == "points":
        return ["auc"]
    first = 1 if kind.has_levels else len(kind.compared)  # calibration belongs beside the AUC
    return list(wanted or (*kind.compared[:first], *kind.further_scores, *kind.compared[first:]))


def noisy_keys(scores: Json) -> list[str]:
    """List the scores of a private run, with the AUC first."""
    return sorted(scores["intervals"], key=lambda key: key != "auc")


def overall_line(metrics: Json, target: str, title: str = "All sites") -> ScoreLine:
    """Give the joint model's scores on all the scored rows."""
    return ScoreLine(title, metrics["scores"][target], is_total=True)


def site_lines(metrics: Json, target: str) -> list[ScoreLine]:
    """Give the joint model's scores at each site, unless there is only one."""
    if len(metrics["site_scores"]) == 1:
        return []
    return [
        ScoreLine(name, own and own["scores"][target], wording.withheld(metrics, name))
        for name, own in metrics["site_scores"].items()
    ]


def subgroup_lines(metrics: Json, target: str, column: str) -> list[ScoreLine]:
    """Give the joint model's scores for each value of a `--by` column."""
    subgroups = metrics["subgroups"][column]
    return [ScoreLine(value, own and own["scores"][target], "not shown") for value, own in subgroups.items()]


def target_lines(metrics: Json) -> list[ScoreLine]:
    """Give the joint model's scores for each target."""
    return [ScoreLine(target, scores) for target, scores in metrics["scores"].items()]


def rival_lines(metrics: Json, target: str) -> list[ScoreLine]:
    """Give the scores of the adapted model and of each baseline, on the joint model's rows."""
    rivals = {"adapted": metrics["adapted"][target]} if "adapted" in metrics else {}
    rivals |= metrics.get("baselines", {}).get(target, {})
    rows = metrics["scores"][target]["rows"]
    return [ScoreLine(wording.model_title(name), scores | {"rows": rows}) for name, scores in rivals.items()]


def joining_lines(metrics: Json, target: str) -> list[ScoreLine]:
    """Give the gain of all the sites, and then of each.

    The sites with a loss come first and the withheld ones last, so that a long table folds no finding away.
    """
    joining = metrics["joining"][target]
    ranks = {"loss": 0, "mixed": 0, "gain": 1, "no detectable gain": 2, "not measured": 2}
    gains = {name: site["own_rows"] for name, site in joining["sites"].items()}
    lines = [ScoreLine("All sites", joining["all_sites"], is_total=True)]
    lines += [ScoreLine(name, gains[name]) for name in sorted(gains, key=lambda name: ranks[gains[name]["verdict"]])]
    withheld = [name for name in metrics["site_scores"] if name not in gains]
    return lines + [ScoreLine(name, None, wording.withheld(metrics, name)) for name in withheld]


def own_site_lines(figures: Json, target: str) -> list[ScoreLine]:
    """Give each model's scores on one site's rows, from the figures of its own page, and then the network's."""
    own = figures["scores"][target]
    rivals = {"Adapted to this site": figures["adapted"][target]} if target in figures["adapted"] else {}
    for name, scores in figures["baselines"].get(target, {}).items():
        rivals["This site's own model" if name == "own" else wording.model_title(name)] = scores
    lines = [ScoreLine("Joint model, at this site", own, is_total=True)]
    lines += [ScoreLine(title, scores | {"rows": own["rows"]}) for title, scores in rivals.items()]
    if target in figures["network"]["scores"]:
        lines.append(overall_line(figures["network"], target, "Joint model, at all sites"))
    return lines


def drowned_scores(scores: Json) -> list[str]:
    """Find the scores of a private run whose intervals are so wide that their estimates would only mislead.

    >>> [drowned_scores({"auc": auc, "intervals": {"auc": [0.8, 1.0]}}) for auc in (0.9, 1.0)]
    [[], ['auc']]
    """
    drowned = []
    for key, (low, high) in scores["intervals"].items():
        if key in ("rmse", "mae"):
            is_drowned = high > _WIDEST_ERROR_RATIO * low
        elif scores[key] == 1:
            is_drowned = high - low > _WIDEST_PERFECT_SHARE
        else:
            is_drowned = high - low > (_WIDEST_R_SQUARED if key == "r2" else _WIDEST_SHARE)
        if is_drowned:
            drowned.append(key)
    return drowned


def term_lines(estimates: Json) -> list[EstimateLine]:
    """Give a line for each term of one target's regression, but for its intercept.

    A spline's terms mean nothing alone, so its effect at each knot stands in their place. Nor does a column that is
    crossed with a spline, which has its lines among the subgroups.
    """
    splines, lines = estimates["splines"], []
    columns = {term["column"] for term in estimates["terms"]}
    for term in estimates["terms"]:
        column = term["column"]
        if term["term"] in splines:
            own = [each for each in estimates["contrasts"] if each["column"] == column]
            at_knots = [each for each in own if each["at"] in splines[column]["knots"] and each["p_value"] is not None]
            lines += [_estimate_line(estimates, _contrast_label(estimates, each), each) for each in at_knots]
        elif column and not any(
            f":{name}:" in f":{column}:" or {f"{name}:{column}", f"{column}:{name}"} & columns for name in splines
        ):
            lines.append(_estimate_line(estimates, term["term"], term))
    return lines


def imputation_lines(estimates: Json) -> list[tuple[str, str, str, str]]:
    """Give each term's estimate with imputation and from the complete rows, and its missing information."""
    terms, lines = (estimates.get("imputation") or {}).get("terms", {}), []
    for line in (line for line in term_lines(estimates) if line.label in terms):
        fraction, complete = terms[line.label]["missing_information"], terms[line.label]["complete"]
        alone = ABSENT if complete["estimate"] is None else _estimate_line(estimates, "", complete).text
        lines.append((line.label, line.text, alone, ABSENT if fraction is None else f"{fraction:.0%}"))
    return lines


def within_subgroup_lines(estimates: Json) -> list[EstimateLine]:
    """Give a line for each effect within a subgroup of an interaction."""
    own = [each for each in estimates["contrasts"] if each["at"] is None]
    return [_estimate_line(estimates, _contrast_label(estimates, each), each) for each in own]


def joint_test_lines(estimates: Json) -> list[tuple[str, str, str, str]]:
    """Give the name, statistic, degrees of freedom and p-value of each joint test, if any is of several terms."""
    tests = []
    for test in estimates["tests"]:
        tests.append(test)
        if test["term"] in estimates["splines"]:
            tests.append(estimates["splines"][test["term"]]["nonlinear"] | {"term": f"{test['term']}, nonlinear part"})
    if all(test["df"] < 2 for test in tests):
        return []
    return [
        (test["term"], ABSENT, str(test["df"]), ABSENT)
        if test["statistic"] is None
        else (test["term"], f"{test['statistic']:.2f}", str(test["df"]), p_value(test["p_value"]))
        for test in tests
    ]


def spline_curves(estimates: Json, column: str) -> dict[str, list[Json]]:
    """Give the points of a spline's curve in each subgroup. Without an interaction, the subgroup's name is empty."""
    curves: dict[str, list[Json]] = {}
    for each in estimates["contrasts"]:
        if each["column"] == column and each["lower"] is not None:
            curves.setdefault(each["within"] or "", []).append(each)
    return {within: points for within, points in curves.items() if len(points) > 1}


def _contrast_label(estimates: Json, contrast: Json) -> str:
    label = contrast["term"]
    if contrast["at"] is not None:
        spline = estimates["splines"][label]
        label += f" {wording.on_spline(spline, contrast['at'])} vs {wording.on_spline(spline, spline['reference'])}"
    return f"{label}, at {contrast['within']}" if contrast["within"] else str(label)


def site_estimate_lines(estimates: Json) -> list[EstimateLine]:
    """Give the network's estimate of `--term`, and then that of each site that shows its own."""
    by_site = estimates["by_site"]
    joint = next(term for term in estimates["terms"] if term["term"] == by_site["term"])
    sites = [_estimate_line(estimates, name, own) for name, own in by_site["sites"].items() if own]
    return [_estimate_line(estimates, "All sites together", joint, is_total=True), *sites]


def _estimate_line(estimates: Json, label: str, figures: Json, is_total: bool = False) -> EstimateLine:
    estimate = figures["estimate"]
    interval = None if figures["lower"] is None else (figures["lower"], figures["upper"])
    p = ABSENT if estimate is None else p_value(figures["p_value"])
    return EstimateLine(label, estimate, interval, estimate_text(figures, bool(estimates["ratio"])), p, is_total)


def estimate_text(figures: Json, is_ratio: bool) -> str:
    """Write an estimate and its interval, with digits enough to tell them apart.

    >>> estimate_text({"ratio": 1.00031, "ratio_lower": 1.00012, "ratio_upper": 1.0005}, True)
    '1.0003 (1.0001 to 1.0005)'
    """
    keys = ("ratio", "ratio_lower", "ratio_upper") if is_ratio else ("estimate", "lower", "upper")
    value, low, high = (figures[key] for key in keys)
    if value is None:
        return "no estimate"
    if low is None or high is None:
        return f"{value:.3g} (no interval)"
    places = 0 if high - low >= 100 else 2
    while places < _MOST_PLACES and high - low < 3 * 10.0**-places:  # the ends differ by 3 in the last place
        places += 1
    needs_exponent = (high >= 1e5 or low < 10.0**-places) if is_ratio else (places > 6 or abs(value) >= 1e9)
    if needs_exponent:
        return f"{value:.3g} ({low:.3g} to {high:.3g})"
    return f"{fixed(value, places)} ({fixed(low, places)} to {fixed(high, places)})"
