"""Checking the nodes' replies, and reading their arrays and metrics.

Flower's stock strategies let failed, misshapen and non-finite replies through.
"""

import logging
from collections.abc import Callable

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from hedgerow.errors import RunFailed, listing
from hedgerow.storage.records import AnyArray
from hedgerow.strategies.layout import Arrays, named_arrays

AggregateMetrics = Callable[[list[RecordDict], str], MetricRecord]

log = logging.getLogger("flwr")


def lacks_evaluate(reason: str) -> bool:
    """Whether Flower's text of an error says that a ClientApp has no evaluate function. It has no code for that."""
    return "No evaluate function registered" in reason


def check_values(site: str, values: AnyArray, shape: tuple[int, ...] | None) -> None:
    """Stop the run unless a site's values are finite and, where a shape is expected, have it."""
    if shape is not None and values.shape != shape:
        raise RunFailed(f"Site {site!r} sent values of shape {values.shape} where {shape} was expected.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise RunFailed(f"Site {site!r} sent NaN or infinite values.")


def check_succeeded(site: str, reply: Message) -> None:
    """Stop the run if a site has replied with an error."""
    if reply.has_error():
        raise RunFailed(f"Site {site!r} failed: {reply.error.reason}")


def arrays_in(site: str, content: RecordDict, key: str) -> Arrays:
    """Read the arrays of the record under `key`, or else of the only one, whatever its key."""
    records = content.array_records
    record = next(iter(records.values())) if len(records) == 1 else records.get(key)
    if not record:
        raise RunFailed(f"Site {site!r} sent no arrays. Its reply needs an ArrayRecord under {key!r}.")
    return named_arrays(record)


def mean_metrics(contents: list[RecordDict], weighted_by_key: str) -> MetricRecord:
    """Average, as FedAvg does, whatever metrics all nodes sent. Without weights, the nodes count equally."""
    sent = [{key: value for own in c.metric_records.values() for key, value in own.items()} for c in contents]
    keys = list(dict.fromkeys(key for own in sent for key in own))
    shared = [key for key in keys if len({np.shape(own[key]) if key in own else None for own in sent}) == 1]
    left_out = [key for key in keys if key not in shared]
    if left_out:
        log.warning("The metrics %s are left out, because the nodes did not all send them alike.", listing(left_out))
    weighted = weighted_by_key in shared and any(own[weighted_by_key] for own in sent)
    records = [{key: own[key] for key in shared} | ({} if weighted else {weighted_by_key: 1}) for own in sent]
    aggregate = FedAvg().train_metrics_aggr_fn
    return aggregate([RecordDict({"metrics": MetricRecord(own)}) for own in records], weighted_by_key)
