"""What `ADMM` and `Diffusion` share: the arrays that they start from, and the message and reply of a node's step."""

from collections.abc import Mapping, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict

from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies.layout import ArrayLayout, named_arrays
from hedgerow.strategies.places import with_place

Metrics = Mapping[str, int | float | list[int] | list[float]]


def starting_point(record: ArrayRecord) -> tuple[ArrayLayout, Floats]:
    """Give the layout of a model's first arrays, and those arrays as one vector."""
    arrays = named_arrays(record)
    if not arrays:
        raise BadInput("'initial_arrays' is empty. Give the model's arrays, which may be zeros.")
    layout = ArrayLayout.of(arrays)
    return layout, layout.flatten("initial_arrays", arrays)


def read(message: Message, key: str, strategy: str) -> tuple[list[AnyArray], float]:
    """Read the message's arrays, and the number that the strategy put in its config."""
    for config in message.content.config_records.values():
        value = config.get(key)
        if isinstance(value, float):
            return _arrays(message).to_numpy_ndarrays(), value
    raise BadInput(f"The message's config has no {key!r}. This is a step of {strategy}, so the server must run that.")


def alike(found: Sequence[AnyArray], given: Sequence[AnyArray], function: str) -> list[AnyArray]:
    """Refuse what a user's function returned unless it has the given shapes. NumPy would broadcast it."""
    wanted = [array.shape for array in given]
    shapes = [tuple(np.shape(array)) for array in found] if isinstance(found, list | tuple) else type(found).__name__
    if shapes != wanted:
        raise BadInput(f"{function!r} must return a list of arrays with the shapes {wanted}, and not {shapes}.")
    return [np.asarray(array) for array in found]


def answer(message: Message, context: Context, arrays: Sequence[AnyArray], metrics: Metrics | None) -> Message:
    """Make a reply with these arrays, under the names of those in the message."""
    named = {key: Array(np.asarray(array)) for key, array in zip(_arrays(message), arrays, strict=True)}
    content = RecordDict({"arrays": ArrayRecord(named), "metrics": MetricRecord(dict(metrics or {}))})
    return with_place(Message(content, reply_to=message), context)


def _arrays(message: Message) -> ArrayRecord:
    return next(iter(message.content.array_records.values()))
