"""What Flower's stock strategies let through: failed, misshapen and non-finite replies."""

import numpy as np
from flwr.app import Message

from hedgerow.errors import RunFailed
from hedgerow.storage.records import AnyArray


def check_values(site: str, values: AnyArray, shape: tuple[int, ...] | None) -> None:
    """Stop the run unless a site's values are finite and, where a shape is expected, have it."""
    if shape is not None and values.shape != shape:
        raise RunFailed(f"Site {site!r} sent values of shape {values.shape} where {shape} was expected.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise RunFailed(f"Site {site!r} sent NaN or infinite values.")


def check_succeeded(site: str, reply: Message) -> None:
    if reply.has_error():
        raise RunFailed(f"Site {site!r} failed: {reply.error.reason}")
