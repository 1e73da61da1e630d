"""`hedgerow train`, which ends with a table of its scores."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hedgerow.cli.job import Job
from hedgerow.cli.options import warn
from hedgerow.errors import BadInput, RunFailed

_MOST_LEFT_OUT_SHOWN = 10  # the report lists them all
MOST_SITES = 12
MOST_DETAILED_TARGETS = 3


def train(job: Job) -> None:
    """Train one model across the sites, score it on held-out rows, and write its run folder."""
    from hedgerow.coordinator.checkpoint import can_resume

    if not job.config.get("out"):
        raise BadInput("Name the run folder with --out.")
    out = Path(job.config["out"])
    try:
        metrics = job.run("train").metrics
    except (RunFailed, OSError) as error:
        hint = " Once that is put right, run the same command with --resume." if can_resume(out) else ""
        raise RunFailed(f"{str(error).rstrip('.')}.{hint}") from error
    for name, reason in list(metrics["left_out"].items())[:_MOST_LEFT_OUT_SHOWN]:
        print(f"Left out {name!r}: {reason}.", file=sys.stderr)
    warn(metrics["warnings"])
    print_scores(metrics)
    print(f"Saved model {metrics['model_id']} in {out}. Its report is {out / 'report.html'}.")


def print_scores(metrics: dict[str, Any]) -> None:
    """The held-out scores of a training run, and what to bear in mind about them."""
    from hedgerow.outcomes import KINDS
    from hedgerow.report import wording

    headings = KINDS[metrics["settings"]["outcome"]].headings
    if not metrics["scores"]:
        lines = [wording.unanswered(metrics)]
    elif len(metrics["scores"]) <= MOST_DETAILED_TARGETS:
        lines = [line for target in metrics["scores"] for line in _one_target(metrics, target, headings)]
    else:
        rows = list(metrics["scores"].items())
        lines = [f"Held-out scores ({wording.design(metrics)})", *_table(rows, headings), ""]
    if len(metrics["scores"]) > 1 and "all_targets" in metrics:
        overall = metrics["all_targets"]
        hamming, exact, semi = overall["hamming_loss"], overall["exact_match"], overall["semi_exact_match"]
        lines.append(f"Hamming loss {_figure(hamming)}, exact match {_figure(exact)}, semi-exact match {_figure(semi)}")
    lines += [f"Note: {caution}" for caution in wording.cautions(metrics)]
    print("\n".join(map(_printable, lines)).rstrip())


def _one_target(metrics: dict[str, Any], target: str, headings: Mapping[str, str]) -> list[str]:
    from hedgerow.report import wording

    scores, sites = metrics["scores"][target], metrics["site_scores"]
    rows = [("All sites", scores)]
    if 1 < len(sites) <= MOST_SITES:
        rows += [(f"  {name}", site and site["scores"][target]) for name, site in sites.items()]
    for name, baseline in metrics.get("baselines", {}).get(target, {}).items():
        rows.append((wording.MODELS.get(name, name), baseline | {"rows": scores["rows"]}))
    lines = [f"Held-out scores for {target} ({wording.design(metrics)})", *_table(rows, headings)]
    if "joining" in metrics:
        headline, detail = wording.answer(metrics["joining"][target])
        lines += [f"Was joining worth it? {headline}", detail]
    return [*lines, ""]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _table(named: Sequence[tuple[str, dict[str, Any] | None]], headings: Mapping[str, str]) -> list[str]:
    rows = [["", "rows", *headings.values()]]
    for name, scores in named:
        cells = [f"{scores['rows']:,}", *(_figure(scores[key]) for key in headings)] if scores else ["withheld"]
        rows.append([_printable(name), *cells, *[""] * (len(rows[0]) - len(cells) - 1)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def _printable(text: str) -> str:
    """A name from a user's file must not reach the terminal as a control sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
