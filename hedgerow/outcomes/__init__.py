"""The kinds of thing that a model can predict. The key `outcome` names one of them."""

from hedgerow.data.schema import Schema
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.outcomes.classes.kind import ClassKind
from hedgerow.outcomes.quantities.kind import CountKind, NumberKind
from hedgerow.outcomes.survival.kind import SurvivalKind

KINDS: dict[str, OutcomeKind] = {
    "classes": ClassKind(),
    "number": NumberKind(),
    "count": CountKind(),
    "survival": SurvivalKind(),
}


def kind_of(schema: Schema) -> OutcomeKind:
    """The kind of a schema's targets."""
    return KINDS[schema.targets[0].kind if schema.targets else "classes"]
