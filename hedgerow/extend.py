"""All that a method in another package imports. docs/extending.md shows one.

These names keep working in later releases.
"""

from hedgerow.data.encoding import Rows, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.outcomes.task import Task
from hedgerow.settings.common import Settings
from hedgerow.settings.methods import Method
from hedgerow.storage.records import record

__all__ = [
    "Cost",
    "Method",
    "Predictor",
    "Release",
    "Rows",
    "Schema",
    "Settings",
    "Site",
    "Task",
    "input_names",
    "record",
    "standardise",
]
