"""`hedgerow describe`: the cohort table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.cli import private
from hedgerow.cli.job import Job
from hedgerow.cli.options import warn
from hedgerow.cli.printing import print_left_out, print_table
from hedgerow.errors import BadInput

if TYPE_CHECKING:
    from hedgerow.jobs.describe.cohort import Cohort

_MOST_GROUPS = 4
UNUSED_OPTIONS = (
    *("outcome", "method", "folds", "leave_site_out", "positive", "threshold", "labelled", "rows"),
    *("reference", "interaction", "exposure", "term"),
)


def describe(job: Job) -> None:
    """Write the table of who was studied: overall, by subgroup and by site. It needs no target.

    With --target TIME --event COL, or --censored COL, it also draws Kaplan-Meier curves.
    """
    if not job.config.get("out"):
        raise BadInput("Name the folder to write with --out.")
    out, result = Path(job.config["out"]), job.run("describe")
    from hedgerow.report import wording  # slow to import, so only once the job has said that it has begun

    metrics = result.metrics
    assert result.cohort is not None
    print_left_out(metrics)
    warn(metrics["warnings"])
    _print_cohort(result.cohort, metrics)
    for name, entry in metrics.get("survival", {}).items():
        _print_survival(name, entry)
    if inclusion := wording.inclusion(metrics):
        print(inclusion)
    if "privacy" in metrics:
        private.print_guarantee(metrics)
    print(f"The table is in {out / 'cohort.csv'}, and its page is {out / 'report.html'}.")


def _print_cohort(cohort: "Cohort", metrics: dict[str, Any]) -> None:
    """By the first `--by` column, if its groups fit on a line."""
    from hedgerow.formatting import HIDDEN
    from hedgerow.report import cohort_table, wording

    title, groups, differences = "", [cohort.everyone], None
    for column, own in list(cohort.by.items())[:1]:
        if len(own) <= _MOST_GROUPS and (found := metrics["cohort"]["by"][column]["standardised_differences"]):
            title, groups, differences = f"By {column}", [*groups, *own], found
    lines = [
        ("  " * line.within + line.label, *line.texts, line.difference)
        for line in cohort_table.lines(cohort.cells, groups, differences, cohort.units)
    ]
    print_table((title, *cohort_table.headings(groups), "SMD" * bool(differences)), lines)
    if "privacy" in metrics or any(HIDDEN in line for line in lines):
        print(wording.hidden_note(metrics))


def _print_survival(name: str, entry: dict[str, Any]) -> None:
    from hedgerow.report import cohort_table, wording

    if entry["curves"]:
        _, *headings = cohort_table.curve_headings(entry)
        lines = [
            (group, *cohort_table.curve_texts(curve, entry["horizon"])) for group, curve in entry["curves"].items()
        ]
        print_table((cohort_table.with_unit(f"Survival over {name}", entry["unit"]), *headings), lines)
    for column, division in entry["by"].items():
        print(f"{name!r} by {column!r}. {wording.log_rank(division['log_rank'])}")
