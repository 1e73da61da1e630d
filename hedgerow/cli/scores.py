"""Scores as a table in the terminal."""

from collections.abc import Sequence
from typing import Any

MOST_SITES = 12
MOST_DETAILED_TARGETS = 3
_COLUMNS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auc": "AUC",
    "brier": "Brier",
    "log_loss": "log-loss",
}


def print_scores(metrics: dict[str, Any]) -> None:
    """The held-out scores of a training run, and what to bear in mind about them."""
    from hedgerow.report import wording

    if not metrics["scores"]:
        lines = [wording.unanswered(metrics)]
    elif len(metrics["scores"]) <= MOST_DETAILED_TARGETS:
        lines = [line for target in metrics["scores"] for line in _one_target(metrics, target)]
    else:
        rows = [_row(target, scores, scores["rows"]) for target, scores in metrics["scores"].items()]
        lines = [f"Held-out scores ({wording.design(metrics)})", *_table(rows), ""]
    if len(metrics["scores"]) > 1:
        hamming, exact, semi = (
            metrics["all_targets"][key] for key in ("hamming_loss", "exact_match", "semi_exact_match")
        )
        lines.append(f"Hamming loss {_figure(hamming)}, exact match {_figure(exact)}, semi-exact match {_figure(semi)}")
    lines += [f"Note: {caution}" for caution in wording.cautions(metrics)]
    print("\n".join(map(_printable, lines)).rstrip())


def _one_target(metrics: dict[str, Any], target: str) -> list[str]:
    from hedgerow.report import wording

    scores, sites = metrics["scores"][target], metrics["site_scores"]
    rows = [_row("All sites", scores, scores["rows"])]
    if 1 < len(sites) <= MOST_SITES:
        for name, site in sites.items():
            own = site and site["scores"][target]
            rows.append(
                _row(f"  {name}", own, own["rows"]) if own else [f"  {name}", "withheld", *[""] * len(_COLUMNS)]
            )
    baselines = metrics.get("baselines", {}).get(target, {})
    rows += [_row(wording.MODELS[name], baseline, scores["rows"]) for name, baseline in baselines.items()]
    lines = [f"Held-out scores for {target} ({wording.design(metrics)})", *_table(rows)]
    if "joining" in metrics:
        headline, detail = wording.answer(metrics["joining"][target])
        lines += [f"Was joining worth it? {headline}", detail]
    return [*lines, ""]


def _row(name: str, scores: dict[str, Any], rows: int) -> list[str]:
    return [_printable(name), f"{rows:,}", *(_figure(scores[key]) for key in _COLUMNS)]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [["", "rows", *_COLUMNS.values()], *rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def _printable(text: str) -> str:
    """A name from a user's file must not reach the terminal as a control sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
