"""The kinds of thing that a model can predict. The key `outcome` names one of them."""

from hedgerow.data.schema import Schema
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.outcomes.classes.kind import Classes
from hedgerow.outcomes.quantities.kind import Counts, Numbers
from hedgerow.outcomes.survival.kind import Survival

KINDS: dict[str, OutcomeKind] = {"classes": Classes(), "number": Numbers(), "count": Counts(), "survival": Survival()}


def kind_of(schema: Schema) -> OutcomeKind:
    """The kind of a schema's targets."""
    return KINDS[schema.targets[0].kind if schema.targets else "classes"]
