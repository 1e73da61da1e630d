"""What a job ends with."""

from typing import Any

from hedgerow.data.schema import Schema
from hedgerow.jobs.check import Findings
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.models.model import Model
from hedgerow.storage.records import record


@record
class JobResult:
    """What every site ends with."""

    schema: Schema
    metrics: dict[str, Any]
    findings: Findings | None = None
    model: Model | None = None
    cohort: Cohort | None = None
