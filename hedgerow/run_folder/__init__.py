"""The run folder: a model as JSON and arrays, with its settings, metrics and report."""

import hashlib
import json
import shutil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from hedgerow.errors import BadInput
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import (
    ARRAYS,
    METRICS,
    MODEL,
    REPORT,
    SETTINGS,
    check_free,
    is_unfinished,
    site_files,
    unfinished_folder,
)
from hedgerow.run_folder.replacing import drafted
from hedgerow.storage.files import write_atomically
from hedgerow.storage.migrations import FORMAT, migrated
from hedgerow.storage.records import join, split

__all__ = ["check_free", "load", "save", "unfinished_folder", "write_model", "write_run"]


def load(folder: str | PathLike[str]) -> Model:
    """Open the model in a run folder, of this release or an earlier one. Nothing in the folder is executed.

    Parameters
    ----------
    folder
        The `--out` of a run, or what an estimator's `save` wrote.

    Returns
    -------
    Model
        It has `predict`, `predict_proba`, `predict_table`, `classes` and `model_id`.

    Raises
    ------
    BadInput
        If the folder is missing, damaged or from a later release, or if its method's package is not installed.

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
        raise BadInput(f"{folder} is not a run folder: it has no {MODEL}. {way_out}")
    try:
        stored = json.loads((folder / MODEL).read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput(f"{folder} has format {stored['format']}, from a later Hedgerow. Upgrade to open it.")
        content = (folder / ARRAYS).read_bytes()
        if stored["sha256"] != _checksum(stored["model"], content):
            raise ValueError(f"{MODEL} and {ARRAYS} do not match their checksum")
        arrays = safetensors.numpy.load(content)
        learner_of(stored["method"])
        skeleton = migrated(stored["model"], stored["format"])
        model: Model = join(skeleton, [arrays[str(number)] for number in range(len(arrays))])
    except BadInput:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise BadInput(
            f"The run folder {folder} is damaged ({error}). Restore it from a copy, or train again."
        ) from None
    return model


def write_model(model: Model, folder: Path) -> None:
    skeleton, arrays = split(model, to_store=True)
    content = safetensors.numpy.save({str(number): np.asarray(array, order="C") for number, array in enumerate(arrays)})
    stored = {"format": FORMAT, "method": model.config["method"], "sha256": _checksum(skeleton, content)}
    write_atomically(folder / ARRAYS, content)
    write_atomically(folder / MODEL, json.dumps(stored | {"model": skeleton}).encode())


def save(model: Model, metrics: dict[str, Any], out: Path, overwrite: bool) -> None:
    """Write a run folder, unless a run is writing it."""
    with reserved(out), occupied(out):
        write_run(model, metrics, out, overwrite)


def write_run(model: Model, metrics: dict[str, Any], out: Path, overwrite: bool, sites: Path | None = None) -> None:
    """Write the run folder that the caller occupies. `sites` is the unfinished folder of simulated sites."""
    from hedgerow.report import render

    check_free(out, overwrite)
    report = render(metrics, model).encode()
    with drafted(out) as new:
        write_model(model, new)
        write_atomically(new / SETTINGS, _json(model.config))
        write_atomically(new / METRICS, _json(metrics))
        write_atomically(new / REPORT, report)
        if sites is not None:
            for path in site_files(sites):
                (copy := new / path.relative_to(sites)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)


def _checksum(skeleton: Any, arrays: bytes) -> str:
    return hashlib.sha256(json.dumps(skeleton).encode() + arrays).hexdigest()


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"
