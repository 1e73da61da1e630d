"""Bring what an earlier release stored up to the present format.

A migration rewrites a model's JSON skeleton, in place, from one format to the next. It runs after the checksum has been
verified and before any record is built. A setting that was added since gets the value that keeps the old behaviour.
"""

from collections.abc import Callable
from typing import Any

FORMAT = 3
# Settings that an earlier release stored, and that no longer exist. None of them bears on a prediction.
REMOVED_KEYS = ("self-training", "frugal")


def _from_format_1(model: dict[str, Any]) -> None:
    model["fields"]["config"]["dict"] |= {"outcome": "classes", "min-labelled-rows": 1}
    model["fields"]["config"]["dict"] |= {"keep-rare-classes": True, "max-levels": None, "max-features-per-row": None}
    model["fields"]["config"]["dict"] |= {"encoding": None, "optional-columns": [], "empty-group": "alone"}
    model["fields"]["config"]["dict"] |= {"site-column": None, "use": []}
    model["fields"]["schema"]["fields"]["units"] = None


def _from_format_2(model: dict[str, Any]) -> None:
    model["fields"]["config"]["dict"] |= {"read-as": "0.2", "censored": [], "real": []}
    for key in REMOVED_KEYS:
        model["fields"]["config"]["dict"].pop(key, None)


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1, 2: _from_format_2}


def migrated(model: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """The skeleton of a stored model, in the present format."""
    for step in range(stored_format, FORMAT):
        MIGRATIONS[step](model)
    return model
