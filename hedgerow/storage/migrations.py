"""Bring what an earlier release stored up to the present format.

A migration rewrites a model's JSON skeleton, in place, from one format to the next. It runs after the checksum has been
verified and before any record is built. A setting that was added since gets the value that keeps the old behaviour.

To change a stored record, or to add a setting whose default is not what older models did, raise `FORMAT` and add a
migration. To remove a setting, add it to `REMOVED_KEYS`. Migrations rewrite only models, so the first change to an
adaptation's records must also migrate them in `run_folder/adaptations.py`.
"""

from collections.abc import Callable
from typing import Any

FORMAT = 3
# Settings that an earlier release stored, and that no longer exist. None of them bears on a prediction.
REMOVED_KEYS = ("self-training", "frugal", "search-rounds", "landmarks", "tolerance")


def _from_format_1(model: dict[str, Any]) -> None:
    model["fields"]["config"]["dict"] |= {"outcome": "classes", "min-labelled-rows": 1}
    model["fields"]["config"]["dict"] |= {"keep-rare-classes": True, "max-levels": None, "max-features-per-row": None}
    model["fields"]["config"]["dict"] |= {"encoding": None, "optional-columns": [], "empty-group": "alone"}
    model["fields"]["config"]["dict"] |= {"site-column": None, "use": []}
    model["fields"]["schema"]["fields"]["units"] = None


def _from_format_2(model: dict[str, Any]) -> None:
    config = model["fields"]["config"]["dict"]
    config |= {"censored": [], "real": [], "derive": [], "perturb": False, "chosen": "label_reason"}
    config |= {"weight": None, "weights": "sampling", "entry": None, "competing": []}
    config |= {"score": None, "score-scale": None}
    for key in REMOVED_KEYS:
        config.pop(key, None)
    if config["method"] == "tabfedsl":
        config.pop("penalty", None)
        model["fields"]["predictor"]["fields"]["features"]["fields"]["neighbourhoods"] = None
    rules = ["release-0.2", "strays-missing"] if config["method"] == "private" else ["release-0.2"]
    model["fields"]["reading_rules"] = {"tuple": rules}
    model["fields"]["bounds"] = {"dict": {}}
    _give_causes(model["fields"]["schema"])


# The sentences that formats 1 and 2 stored for a column that was left out, each without its floor, and their causes.
_CAUSES_OF_FORMAT_2 = {
    "--ignore names it": "ignored",
    "it is empty": "empty",
    "it is an identifier": "identifier",
    "it is an identifier that repeats": "repeated_identifier",
    "its values are identifiers or free text": "free_text",
    "its values are identifiers or free text, or too rare for min-category-count": "rare_values",
    "it has fewer values than min-category-count": "few_values",
    "it is constant": "constant",
    "it is constant, but for fewer rows than min-category-count": "nearly_constant",
    "it is constant, or varies too little for its rows to show": "narrow_range",
    "the codebook gives it no range, and the noise hides its values": "no_range",
    "max-features-per-row leaves no room for it": "no_room",
}


def _give_causes(schema: dict[str, Any]) -> None:
    """Replace each sentence in a schema's `left_out` by a record of its cause."""
    left_out = schema["fields"]["left_out"]["dict"]
    for name, sentence in left_out.items():
        words, _, floor = sentence.partition("=")
        fields = {"cause": _CAUSES_OF_FORMAT_2[words], "floor": int(floor) if floor else None}
        left_out[name] = {"record": "LeftOut", "fields": fields}


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1, 2: _from_format_2}


def migrated(model: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """Rewrite the skeleton of a stored model, from the format that it was stored in to the present one."""
    for step in range(stored_format, FORMAT):
        MIGRATIONS[step](model)
    return model
