"""What `hedgerow evaluate` and the function `evaluate` do before the sites score a model or a column."""

from pathlib import Path
from typing import Any

from hedgerow.disclosure.floor import strictest
from hedgerow.errors import BadInput, listing
from hedgerow.models.model import Model
from hedgerow.settings.common import DEFAULT_FLOOR

_FIXED_BY_THE_MODEL = ("method", "outcome", "target", "event", "censored", "positive", "derive", "job", "model")
_ADDED_TO_THE_MODEL = ("missing", "recode", "derive", "real")


def evaluation_config(model: Model, flags: dict[str, Any], keys: dict[str, Any], is_deployed: bool) -> dict[str, Any]:
    """Add a caller's options to the settings that a model was saved with.

    Parameters
    ----------
    model
        The model to score.
    flags, keys
        The options that have flags of their own, whose rules add to the model's, and any other keys.
    is_deployed
        Whether real sites will score it.

    Raises
    ------
    BadInput
        If the model cannot be scored so, or decides one of the `keys` itself.
    """
    if not model.schema.targets:
        raise BadInput("The model was trained without a target, so it has nothing to be scored on.")
    if "epsilon" in flags | keys:
        raise BadInput("Differential privacy covers train and describe, and not evaluate. Leave out --epsilon.")
    fixed = [key for key in keys if key in _FIXED_BY_THE_MODEL]
    if fixed:
        raise BadInput(f"The saved model decides {listing(fixed)}. Leave that out of --set, or train another model.")
    saved = model.evaluation_config
    if is_deployed:  # deployed sites refuse a floor under the default, whatever the model was trained with
        saved["min-category-count"] = strictest(saved["min-category-count"], DEFAULT_FLOOR)
    else:  # the user holds the files, and no rehearsal is wanted of a score
        saved["perturb"] = False
    config = saved | flags | keys
    for key in _ADDED_TO_THE_MODEL:
        if key in flags:
            added = [flags[key]] if isinstance(flags[key], str) else flags[key]
            config[key] = [*getattr(model.settings, key), *added]
    if config["threshold"] != model.config["threshold"] and not model.takes_threshold:
        raise BadInput("--threshold needs a target with two classes, and this model has none.")
    return config


def score_config(keys: dict[str, Any], is_deployed: bool) -> dict[str, Any]:
    """Complete the keys of a run that validates an existing score. As with a model, own files need no noise."""
    return keys if is_deployed else {"perturb": False} | keys


def refuse_own_folder(model_folder: Path, out: str | None) -> None:
    """Refuse, with `BadInput`, to write an evaluation over the model that it scores."""
    if out and Path(out).resolve() == model_folder.resolve():
        raise BadInput(f"--out is {out}, the model's own folder, which would be replaced. Choose another.")
