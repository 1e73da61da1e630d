"""The run folder: a model as JSON and arrays, with its settings, metrics and report."""

import hashlib
import json
import shutil
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from hedgerow.errors import BadInput
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.storage.files import write_atomically
from hedgerow.storage.migrations import FORMAT, migrated
from hedgerow.storage.records import join, split

MODEL, ARRAYS, METRICS = "model.json", "model.safetensors", "metrics.json"
_OWN_FILES = (MODEL, ARRAYS, METRICS, "settings.json", "report.html", "sites")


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
        way_out = (
            "Complete its run with --resume." if unfinished_folder(folder).exists() else "Give the --out of a run."
        )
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


def save(model: Model, metrics: dict[str, Any], out: Path, overwrite: bool, sites: Path | None = None) -> None:
    """Write a whole run folder beside `out`, then move it there. `sites` holds what simulated sites wrote."""
    from hedgerow.report import render

    check_free(out, overwrite)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as drafts:
        new, old = Path(drafts, "new"), Path(drafts, "old")
        write_model(model, new)
        write_atomically(new / "settings.json", _json(model.config))
        write_atomically(new / METRICS, _json(metrics))
        write_atomically(new / "report.html", render(metrics, model).encode())
        if sites is not None and sites.exists():
            shutil.copytree(sites, new / "sites")
        if out.exists():
            # What the user added to the folder, such as predictions, is not ours to delete.
            shutil.copytree(out, new, True, lambda at, _: _OWN_FILES if Path(at) == out else (), dirs_exist_ok=True)
            out.rename(old)
        try:
            new.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse an `out` that would lose something."""
    if not out.exists():
        return
    if not overwrite:
        raise BadInput(f"{out} already exists. Choose another --out, or pass --overwrite.")
    if not out.is_dir() or (any(out.iterdir()) and not any((out / name).exists() for name in (MODEL, ARRAYS))):
        raise BadInput(f"{out} exists and is not a run folder, so --overwrite leaves it alone. Choose another --out.")


def unfinished_folder(out: Path) -> Path:
    """Where a run keeps its checkpoints until it succeeds."""
    out = out.resolve()
    return out.with_name(f"{out.name}.unfinished")


def _checksum(skeleton: Any, arrays: bytes) -> str:
    return hashlib.sha256(json.dumps(skeleton).encode() + arrays).hexdigest()


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"
