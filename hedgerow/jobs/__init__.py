"""The table of jobs: all that a site can be asked to do, and which entry a run's settings select."""

from hedgerow.data.expressions import derivations
from hedgerow.jobs.check.job import check_sites
from hedgerow.jobs.describe.job import describe_rows, described_table
from hedgerow.jobs.estimate import estimate_effects
from hedgerow.jobs.evaluate import evaluate_model
from hedgerow.jobs.job import Job
from hedgerow.jobs.private.describing import describe_privately
from hedgerow.jobs.private.training import train_privately
from hedgerow.jobs.train import train_model
from hedgerow.settings import Settings

JOBS = {
    "train": Job("train", train_model, writes_folder=True, totals="noisy"),
    "estimate": Job("train", estimate_effects, writes_folder=True),
    "check": Job("check", check_sites, totals="nothing"),
    "evaluate": Job("evaluate", evaluate_model, reads="evaluation-data", needs_model=True, has_own_tables=True),
    "describe": Job(
        "describe", describe_rows, writes_folder=True, uses_method=False, has_own_tables=True, roles=described_table
    ),
}
PRIVATE_JOBS = {
    "train": Job("train", train_privately, writes_folder=True),
    "describe": Job("describe", describe_privately, writes_folder=True, uses_method=False),
}


def job_for(name: str, settings: Settings) -> Job:
    """Select the entry that does the job `name`, as the key `job` spells it, under these settings."""
    derivations(settings.derive)  # for its refusals, before any file is read
    if settings.epsilon is not None:
        return PRIVATE_JOBS[name]
    if name == "train" and settings.estimates_effects:
        return JOBS["estimate"]
    return JOBS[name]
