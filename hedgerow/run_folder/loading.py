"""Opens the model in a run folder."""

from os import PathLike
from pathlib import Path

from hedgerow.errors import BadInput
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.run_folder.adaptations import StoredAdaptations
from hedgerow.run_folder.ownership import (
    ARRAYS,
    MODEL,
    command_without_model,
    is_unfinished,
)
from hedgerow.run_folder.stored import decode, undamaged
from hedgerow.storage.migrations import migrated
from hedgerow.storage.records import join


def load(folder: str | PathLike[str], site: str | int | None = None) -> Model:
    """Open the model in a run folder, of this release or an earlier one. Nothing in the folder is executed.

    Parameters
    ----------
    folder
        The `--out` of `train` or `adapt`, what an estimator's `save` wrote, or a deployed site's copy of a model.
    site
        The name of a site of the run, for the model adapted to that site. Without it, a run gives its joint model.
        A simulation keeps the adaptations beside its run folder, under that folder's name with `.sites` added.

    Returns
    -------
    Model
        It has `predict`, `predict_proba`, `predict_table`, `classes` and `model_id`.

    Raises
    ------
    BadInput
        If the folder is missing, damaged or from a later release, or if its method's package is not installed.
        If it holds no adapted model for `site`.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> from hedgerow.engines.embedded import train
    >>> frame = pd.DataFrame({"dose": range(20), "cured": ["no"] * 10 + ["yes"] * 10})
    >>> run = train([frame], {"target": "cured", "method": "glm", "folds": 0})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     run.save(Path(folder, "run"))
    ...     load(Path(folder, "run")).model_id == run.model.model_id
    True
    """
    folder = Path(folder)
    if not (folder / MODEL).is_file():
        way_out = "Complete its run with --resume." if is_unfinished(folder) else "Give the --out of a run."
        command = command_without_model(folder)
        if command:
            way_out = f"`hedgerow {command}` wrote it. Give the --out of `hedgerow train`."
        raise BadInput(f"{folder} is not a run folder: it has no {MODEL}. {way_out}")
    with undamaged(f"The run folder {folder}", "train again"):
        stored, arrays = decode("model", folder / MODEL, folder / ARRAYS)
        learner_of(stored["method"])
        model: Model = join(migrated(stored["model"], stored["format"]), arrays)
    return model if site is None else StoredAdaptations(folder, model).model_of(str(site))[1]
