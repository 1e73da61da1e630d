"""Writes a run folder: a model with its settings, metrics and report, or what `describe` or `evaluate` found."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hedgerow.data.schema import Schema
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.jobs.results import RunResult
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.model import Model
from hedgerow.run_folder.adaptations import SiteAdaptation, write_adaptation
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import (
    ARRAYS,
    METRICS,
    MODEL,
    REPORT,
    SETTINGS,
    SITES,
    check_free,
    site_files,
    site_folder,
    unfinished_folder,
)
from hedgerow.run_folder.replacing import Draft, drafted
from hedgerow.run_folder.stored import encode
from hedgerow.run_folder.tables import write_coefficients, write_cohort
from hedgerow.storage.files import make_folder, publish, write_atomically


def write_model(model: Model, folder: Path) -> None:
    """Write a model's two files into a folder."""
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
    """Write the run folder of a model that was trained in this process.

    Parameters
    ----------
    model, metrics
        What the run gave.
    out, overwrite
        The folder, and whether an earlier run's files in it may be replaced.
    adaptations
        Each site's adaptation, by the site's name. They are written beside the folder.

    Raises
    ------
    BadInput
        If another run is writing the folder, or if writing it would lose anything.
    """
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
    model, metrics = result.model, result.metrics
    sites = unfinished_folder(out) / SITES
    check_free(out, overwrite)
    with drafted(out) as draft:
        if model is not None:
            _write_files(model, metrics, draft.run)
            _write_report(model, metrics, draft.run)
        if result.cohort is not None:
            _write_description(result.cohort, metrics, draft.run)
        if "evaluation" in metrics:
            _write_evaluation(result.schema, metrics, draft.run)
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

    # The first key is how `command_without_model` knows the folder.
    write_atomically(folder / METRICS, _json({"cohort": metrics["cohort"]} | metrics))
    write_atomically(folder / SETTINGS, _json(metrics["settings"]))
    write_atomically(folder / REPORT, cohort_page(metrics, cohort).encode())
    write_cohort(cohort, metrics, folder)


def _write_evaluation(schema: Schema, metrics: dict[str, Any], folder: Path) -> None:
    from hedgerow.report.pages import evaluation_page

    write_atomically(folder / METRICS, _json({"evaluation": metrics["evaluation"]} | metrics))
    write_atomically(folder / SETTINGS, _json(metrics["settings"]))
    write_atomically(folder / REPORT, evaluation_page(metrics, schema).encode())


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"
