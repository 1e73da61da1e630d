"""Every setting is declared once, typed and with its limits; the commands, run config and estimators follow."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from pydantic import ValidationError

from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.settings.common import Keys, Settings
from hedgerow.settings.launch import Launch

__all__ = ["METHODS", "Launch", "Settings", "all_keys", "keys_of", "resolve", "resolve_run", "settings_class"]

# A method is the modules of its name in `settings`, `methods` and `models`.
METHODS = {"rvfl": "RVFLSettings", "tabfedsl": "TabFedSLSettings", "smudc": "SMUDCSettings"}

K = TypeVar("K", bound=Keys)


def settings_class(method: str) -> type[Settings]:
    """The class that declares a method's keys."""
    if method not in METHODS:
        raise BadInput(f"There is no method {method!r}. Choose one of {listing(METHODS)}.")
    found: type[Settings] = getattr(import_module(f"hedgerow.models.{method}.settings"), METHODS[method])
    return found


def keys_of(declared: type[Keys]) -> list[str]:
    """The keys of a class, as users spell them."""
    return [name.replace("_", "-") for name in declared.model_fields]


def all_keys() -> list[str]:
    """Every key of the run config."""
    classes: list[type[Keys]] = [Launch, *map(settings_class, METHODS)]
    return list(dict.fromkeys(key for cls in classes for key in keys_of(cls)))


def resolve(config: Mapping[str, Any]) -> Settings:
    """Check the given keys, and fill in the rest from the preset and the defaults."""
    given = _given(config)
    method = str(given.get("method", "rvfl"))
    declared = settings_class(method)
    known = keys_of(declared)
    for key in given:
        if key not in known:
            owners = [other for other in METHODS if key in keys_of(settings_class(other))]
            if owners:
                raise BadInput(f"The key {key!r} belongs to the method {owners[0]}, and this run uses {method}.")
            raise BadInput(f"There is no key {key!r}.{suggestion(key, known)} docs/settings.md lists them all.")
    preset = _given(declared.paper) if given.get("preset") == "paper" else {}
    return _validate(declared, preset | given)


def resolve_run(run_config: Mapping[str, Any]) -> tuple[Launch, Settings]:
    """Read a Flower run config."""
    given = _given(run_config)
    launch = {key: given.pop(key) for key in keys_of(Launch) if key in given}
    return _validate(Launch, launch), resolve(given)


def _given(config: Mapping[str, Any]) -> dict[str, Any]:
    """Flower cannot leave a declared key unset, so an empty string stands for that."""
    return {key.replace("_", "-"): value for key, value in config.items() if value is not None and value != ""}


def _validate(declared: type[K], given: dict[str, Any]) -> K:
    try:
        return declared.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"The key {first['loc'][0]!r} cannot be {first['input']!r}: " if first["loc"] else ""
        raise BadInput(f"{subject}{reason}.") from None
