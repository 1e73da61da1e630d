"""What a site can be asked to do. Each job is declared once, in `JOBS`."""

from hedgerow.jobs.check.job import check_sites
from hedgerow.jobs.describe.job import describe_rows
from hedgerow.jobs.describe.variables import described_table
from hedgerow.jobs.evaluate import evaluate_model
from hedgerow.jobs.job import Job
from hedgerow.jobs.train import train_model

JOBS = {
    "train": Job("train", train_model, writes_folder=True),
    "check": Job("check", check_sites),
    "evaluate": Job("evaluate", evaluate_model, reads="evaluation-data", needs_model=True),
    "describe": Job("describe", describe_rows, writes_folder=True, roles=described_table),
}
