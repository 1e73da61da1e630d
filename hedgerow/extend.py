"""All that a method or a family in another package imports. docs/extending.md shows one of each.

These names keep working in later releases.
"""

from hedgerow.data.encoding import Rows, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import person_weights
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import CountFamily, NumberFamily
from hedgerow.outcomes.task import Task
from hedgerow.settings.common import Settings
from hedgerow.settings.methods import Method
from hedgerow.storage.records import record

__all__ = [
    "Cost",
    "CountFamily",
    "Loss",
    "Method",
    "NumberFamily",
    "Predictor",
    "Release",
    "Rows",
    "Schema",
    "Settings",
    "Site",
    "Task",
    "input_names",
    "person_weights",
    "record",
    "standardise",
]
