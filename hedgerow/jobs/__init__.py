"""The table of jobs: all that a site can be asked to do, and which entry a run's settings select."""

from hedgerow.data.expressions import derivations
from hedgerow.errors import BadInput
from hedgerow.jobs.check.job import check_sites
from hedgerow.jobs.describe.job import describe_rows, described_table
from hedgerow.jobs.estimate import estimate_effects
from hedgerow.jobs.evaluate import evaluate_model
from hedgerow.jobs.existing_score import evaluate_score, with_score
from hedgerow.jobs.job import Job
from hedgerow.jobs.private.describing import describe_privately
from hedgerow.jobs.private.training import train_privately
from hedgerow.jobs.train import train_model
from hedgerow.settings import Settings
from hedgerow.settings.common import DESIGN_KEYS

JOBS = {
    "train": Job("train", train_model, writes_folder=True, totals="noisy"),
    "estimate": Job("train", estimate_effects, writes_folder=True, allows_for=DESIGN_KEYS),
    "check": Job("check", check_sites, totals="nothing", allows_for=DESIGN_KEYS),
    "evaluate": Job(
        "evaluate", evaluate_model, reads="evaluation-data", needs_model=True, writes_folder=True, has_own_tables=True
    ),
    "score": Job(
        "evaluate",
        evaluate_score,
        reads="evaluation-data",
        writes_folder=True,
        uses_method=False,
        totals="noisy",
        roles=with_score,
    ),
    "describe": Job(
        "describe",
        describe_rows,
        writes_folder=True,
        uses_method=False,
        has_own_tables=True,
        roles=described_table,
        allows_for=DESIGN_KEYS,
    ),
}
PRIVATE_JOBS = {
    "train": Job("train", train_privately, writes_folder=True),
    "describe": Job("describe", describe_privately, writes_folder=True, uses_method=False),
}


def job_for(name: str, settings: Settings) -> Job:
    """Select the entry that does the job `name`, as the key `job` spells it, under these settings.

    Raises
    ------
    BadInput
        If a derived column cannot be parsed, or the job makes no allowance for `--weight`, `--entry` or `--competing`.
    """
    derivations(settings.derive)  # for its refusals, before any file is read
    if settings.epsilon is not None:
        job = PRIVATE_JOBS[name]
    elif settings.score:
        job = JOBS["score"]
    else:
        job = JOBS["estimate" if name == "train" and settings.estimates_effects else name]
    for key in DESIGN_KEYS:
        if getattr(settings, key) and key not in job.allows_for:
            subject = f"The method {settings.method}, when it only predicts," if name == "train" else name
            raise BadInput(f"{subject} makes no allowance for --{key}. It is for describe, and for train --method glm.")
    return job
