"""From the keys that a user gave, to checked settings with every default filled in."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.settings.common import REGRESSION_OUTCOMES, Keys, Settings
from hedgerow.settings.families import family_named, family_names
from hedgerow.settings.launch import Launch
from hedgerow.settings.methods import BASELINES, PRIVATE, method_named, usable_methods

K = TypeVar("K", bound=Keys)


def keys_of(declared: type[Keys]) -> list[str]:
    """List the keys of a class, as users spell them."""
    return [name.replace("_", "-") for name in declared.model_fields]


def all_keys(methods: Iterable[str] = ()) -> list[str]:
    """List every key of the run config, for these methods or else for all that are installed."""
    classes: list[type[Keys]] = [Launch, *(method_named(name).settings for name in methods or usable_methods())]
    return list(dict.fromkeys(key for cls in classes for key in keys_of(cls)))


def resolve(config: Mapping[str, Any]) -> Settings:
    """Check the given keys, and fill in the rest from the preset and the defaults.

    Parameters
    ----------
    config
        Values by key, spelled with dashes or underscores. None and the empty string leave a key unset.

    Returns
    -------
    Settings
        An instance of the chosen method's own class of settings.

    Raises
    ------
    BadInput
        If a key is unknown or another method's, if a value is out of its limits, or if keys contradict each other.

    Examples
    --------
    >>> settings = resolve({"target": "days", "event": "died"})
    >>> settings.method, settings.outcome, settings.target
    ('rvfl', 'survival', ('days',))
    """
    given = _given(config)
    given |= _family_keys(given) | _score_keys(given)
    method = given["method"] = _method_of(given)
    declared = method_named(method).settings
    _refuse_unknown_keys(given, method)
    preset = _given(declared.paper) if given.get("preset") == "paper" else {}
    outcome = given.setdefault("outcome", "survival" if _names_a_status(given) else "classes")
    outcomes = method_named(method).outcomes
    if outcome not in outcomes:
        able = [name for name, other in usable_methods().items() if outcome in other.outcomes]
        way_out = f" Use --method {' or '.join(able)}." if able else ""
        raise BadInput(f"The method {method} predicts {listing(outcomes)}, and the outcome is {outcome!r}.{way_out}")
    return _validate(declared, preset | given)


def _refuse_unknown_keys(given: dict[str, Any], method: str) -> None:
    known = keys_of(method_named(method).settings)
    for key in given:
        if key not in known:
            owners = [name for name, other in usable_methods().items() if key in keys_of(other.settings)]
            if owners:
                raise BadInput(f"The key {key!r} belongs to the method {owners[0]}, and this run uses {method}.")
            raise BadInput(f"There is no key {key!r}.{suggestion(key, known)} docs/settings.md lists them all.")


def _family_keys(given: dict[str, Any]) -> dict[str, str]:
    """An outcome that names an installed family stands for that `family`, and for the `outcome` that it takes."""
    outcome, name = given.get("outcome"), given.get("family")
    if name is None and outcome not in (None, "classes", *REGRESSION_OUTCOMES) and outcome in family_names():
        name = outcome
    if name is None:
        return {}
    kind = family_named(str(name)).outcome
    if outcome not in (None, name, kind):
        raise BadInput(f"The family {name!r} is of a {kind}, and the outcome is {outcome!r}. Use --outcome {name}.")
    if "epsilon" in given:
        raise BadInput(f"Differential privacy does not cover the family {name!r}. Use classes or --outcome number.")
    return {"outcome": kind, "family": name}


def _score_keys(given: dict[str, Any]) -> dict[str, list[str]]:
    """An existing score is the only feature that its run reads."""
    score = given.get("score")
    if score is None:
        if "score-scale" in given:
            raise BadInput("--scale says what an existing score holds. Name its column with --score.")
        return {}
    if "epsilon" in given:
        raise BadInput("Differential privacy does not cover --score. Leave out --epsilon.")
    if _names_a_status(given) or given.get("outcome", "classes") != "classes":
        raise BadInput("--score needs a target with two classes. Make one with --derive, such as 'died=days<=30'.")
    return {"use": [str(score)]}


def _names_a_status(given: dict[str, Any]) -> bool:
    return any(given.get(key) not in (None, [], (), "[]") for key in ("event", "censored"))


def _method_of(given: dict[str, Any]) -> str:
    """Name the run's method. With `epsilon`, the private model stands in for the default one."""
    method = str(given.get("method", "rvfl"))
    if "epsilon" not in given:
        return method
    if given.get("impute") or given.get("site-effects") == "random":
        name = "--impute" if given.get("impute") else "site-effects=random"
        raise BadInput(f"Differential privacy does not cover {name}, nor the method 'glm'. Leave out --epsilon.")
    if method not in ("rvfl", PRIVATE):
        raise BadInput(f"Differential privacy does not cover the method {method!r}. Leave out --method or --epsilon.")
    if _names_a_status(given):
        raise BadInput(
            "Differential privacy does not cover --event or --censored. It covers classes and --outcome number."
        )
    if given.get("outcome", "classes") not in method_named(PRIVATE).outcomes:
        raise BadInput(f"Differential privacy does not cover --outcome {given['outcome']}. Use classes or number.")
    return PRIVATE


def restore(config: Mapping[str, Any]) -> Settings:
    """Rebuild the settings that a model was saved with. They are not checked again, so no later limit refuses them."""
    saved: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in config.items()}
    return method_named(config["method"]).settings.model_construct(**saved)


def resolve_run(run_config: Mapping[str, Any]) -> tuple[Launch, Settings]:
    """Split a Flower run config into what to do and the settings to do it with, and check both.

    Raises
    ------
    BadInput
        As `resolve` does, and if the job cannot be done with the method or under differential privacy.
    """
    given = _given(run_config)
    launch = {key: given.pop(key) for key in keys_of(Launch) if key in given}
    launched, settings = _validate(Launch, launch), resolve(given)
    if settings.epsilon is not None and launched.job not in ("train", "describe"):
        raise BadInput(
            f"Differential privacy covers train and describe, and not a run of {launched.job!r} at the sites."
        )
    if settings.score and (launched.job != "evaluate" or launched.model or not settings.target):
        raise BadInput("--score is for `hedgerow evaluate FILE... --score COL --target COL`, which takes no model.")
    if settings.score and settings.score.casefold() in map(str.casefold, settings.target):
        raise BadInput(f"{settings.score!r} cannot be both the --score and the target.")
    if settings.epsilon is None and settings.method == PRIVATE and not launched.model:
        raise BadInput(f"The method {PRIVATE!r} needs --epsilon and --codebook.")
    if settings.method in BASELINES:
        raise BadInput(
            f"{settings.method!r} is only a baseline. Use --method glm --set coefficients=false to train it."
        )
    return launched, settings


def _given(config: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the keys that are set. Flower cannot leave a declared key unset, so an empty string stands for that."""
    return {key.replace("_", "-"): value for key, value in config.items() if value is not None and value != ""}


def _validate(declared: type[K], given: dict[str, Any]) -> K:
    try:
        return declared.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"The key {first['loc'][0]!r} cannot be {first['input']!r}: " if first["loc"] else ""
        raise BadInput(f"{subject}{reason}.") from None
