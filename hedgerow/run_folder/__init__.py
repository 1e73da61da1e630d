"""The run folder: a model as JSON and arrays, with its settings, metrics and report."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from hedgerow.errors import BadInput
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.jobs.results import RunResult
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.run_folder.adaptations import SiteAdaptation, StoredAdaptations, write_adaptation
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import (
    ARRAYS,
    METRICS,
    MODEL,
    REPORT,
    SETTINGS,
    SITES,
    check_free,
    is_description,
    is_unfinished,
    site_files,
    site_folder,
    unfinished_folder,
)
from hedgerow.run_folder.replacing import Draft, drafted
from hedgerow.run_folder.stored import decode, encode, undamaged
from hedgerow.run_folder.tables import write_coefficients, write_cohort
from hedgerow.storage.files import make_folder, publish, write_atomically
from hedgerow.storage.migrations import migrated
from hedgerow.storage.records import join

__all__ = ["check_free", "load", "save", "save_adapted", "unfinished_folder", "write_model", "write_run"]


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
        if is_description(folder):
            way_out = "`hedgerow describe` wrote it. Give the --out of `hedgerow train`."
        raise BadInput(f"{folder} is not a run folder: it has no {MODEL}. {way_out}")
    with undamaged(f"The run folder {folder}", "train again"):
        stored, arrays = decode("model", folder / MODEL, folder / ARRAYS)
        learner_of(stored["method"])
        model: Model = join(migrated(stored["model"], stored["format"]), arrays)
    return model if site is None else StoredAdaptations(folder, model).model_of(str(site))[1]


def write_model(model: Model, folder: Path) -> None:
    text, arrays = encode("model", model, method=model.config["method"])
    write_atomically(folder / ARRAYS, arrays)
    write_atomically(folder / MODEL, text)


def save(
    model: Model,
    metrics: dict[str, Any],
    out: Path,
    overwrite: bool,
    adaptations: Mapping[str, Adaptation] | None = None,
) -> None:
    """Write a run folder, and beside it each site's adaptation by its name, unless a run is writing it."""
    with _claimed_draft(out, overwrite) as draft:
        _write_files(model, metrics, draft.run)
        _write_report(model, metrics, draft.run)
        for site, adaptation in (adaptations or {}).items():
            write_adaptation(SiteAdaptation(site, model.model_id, adaptation, {}), site_folder(draft.sites, site))


def save_adapted(model: Model, metrics: dict[str, Any], out: Path, overwrite: bool) -> None:
    """Write the folder of an adapted model. No run lies behind it, so it has no report."""
    with _claimed_draft(out, overwrite) as draft:
        _write_files(model, metrics, draft.run)


def write_run(result: RunResult, out: Path, overwrite: bool) -> None:
    """Write the run folder that the caller occupies, and beside it the files that simulated sites have left."""
    model, metrics, sites = result.model, result.metrics, unfinished_folder(out) / SITES
    check_free(out, overwrite)
    with drafted(out) as draft:
        if model is not None:
            _write_files(model, metrics, draft.run)
            _write_report(model, metrics, draft.run)
        if result.cohort is not None:
            _write_description(result.cohort, metrics, draft.run)
        for path in site_files(sites):
            copy = draft.sites / path.relative_to(sites)
            make_folder(copy.parent)
            publish(shutil.copyfile(path, copy.with_name("copy")), copy)


@contextmanager
def _claimed_draft(out: Path, overwrite: bool) -> Iterator[Draft]:
    with reserved(out), occupied(out):
        check_free(out, overwrite)
        with drafted(out) as draft:
            yield draft


def _write_files(model: Model, metrics: dict[str, Any], folder: Path) -> None:
    write_model(model, folder)
    write_atomically(folder / SETTINGS, _json(model.config))
    write_atomically(folder / METRICS, _json(metrics))


def _write_report(model: Model, metrics: dict[str, Any], folder: Path) -> None:
    from hedgerow.report.pages import model_page

    write_atomically(folder / REPORT, model_page(metrics, model).encode())
    write_coefficients(metrics, folder)


def _write_description(cohort: Cohort, metrics: dict[str, Any], folder: Path) -> None:
    from hedgerow.report.pages import cohort_page

    write_atomically(folder / METRICS, _json({"cohort": metrics["cohort"]} | metrics))
    write_atomically(folder / SETTINGS, _json(metrics["settings"]))
    write_atomically(folder / REPORT, cohort_page(metrics, cohort).encode())
    write_cohort(cohort, metrics, folder)


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"
