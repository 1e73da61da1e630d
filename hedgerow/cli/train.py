"""`hedgerow train`."""

import sys
from pathlib import Path

from hedgerow.cli.job import Job
from hedgerow.errors import BadInput, RunFailed

_MOST_LEFT_OUT_SHOWN = 10  # the report lists them all


def train(job: Job) -> None:
    """Train one model across the sites, score it on held-out rows, and write its run folder."""
    from hedgerow.cli.scores import print_scores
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
    for warning in metrics["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print_scores(metrics)
    print(f"Saved model {metrics['model_id']} in {out}. Its report is {out / 'report.html'}.")
