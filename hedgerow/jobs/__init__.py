"""What a site can be asked to do. Each job is declared once, in `JOBS`."""

from hedgerow.exchange.site import Site
from hedgerow.jobs.check.job import check_sites
from hedgerow.jobs.describe.job import describe_rows
from hedgerow.jobs.describe.variables import described_table
from hedgerow.jobs.estimate import estimate_effects
from hedgerow.jobs.evaluate import evaluate_model
from hedgerow.jobs.job import Inputs, Job
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.train import train_model


def _train(site: Site, inputs: Inputs) -> JobResult:
    work = estimate_effects if inputs.table.settings.estimates_effects else train_model
    return work(site, inputs)


JOBS = {
    "train": Job("train", _train, writes_folder=True),
    "check": Job("check", check_sites),
    "evaluate": Job("evaluate", evaluate_model, reads="evaluation-data", needs_model=True),
    "describe": Job("describe", describe_rows, writes_folder=True, roles=described_table),
}
