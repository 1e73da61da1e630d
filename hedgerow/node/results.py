"""What a site writes for itself after a run: its adaptation, its predicted labels and its own report.

Nothing here reaches the gate. So the report's figures are whole, whatever the site withheld from the others, and no
floor applies to them.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.batches import ROW
from hedgerow.data.read import read_cells
from hedgerow.data.rows import rows_of
from hedgerow.data.table import Table
from hedgerow.data.writing import write_csv
from hedgerow.errors import BadInput
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs import JOBS
from hedgerow.jobs.adapting import adapt_after_training, labelled_task
from hedgerow.jobs.check.findings import SiteSummary
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.results import JobResult, ScoreSheet
from hedgerow.jobs.schema.limits import NO_LIMITS
from hedgerow.jobs.validation.joining import judge_at_home
from hedgerow.jobs.validation.scored_rows import ScoredRows, take_census
from hedgerow.jobs.validation.scoring import JOINT, OwnScores
from hedgerow.models.model import Model
from hedgerow.models.predictions import beside, beside_parts, prediction_columns
from hedgerow.node.local import LocalSite
from hedgerow.node.run import SiteRun
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.report import cohort_table
from hedgerow.report.metrics import gain_metrics, metrics_of, sheet_metrics
from hedgerow.run_folder.adaptations import SiteAdaptation, write_adaptation
from hedgerow.run_folder.ownership import LABELS
from hedgerow.run_folder.tables import write_coefficients
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

REPORT, FIGURES = "report.html", "figures.json"
_PART_CELLS = 2_000_000  # labels are predicted for about so many cells at a time, which bounds the memory


def write_adapted(run: SiteRun, joint: Model, folder: Path, reading: dict[str, Any]) -> None:
    """Adapt the joint model to the site's labels, and write the adaptation and the labels that it predicts.

    This is done after the job has returned, so no journal and no reply can hold the adaptation. `reading` has the keys
    by which the site reads its own files, which are stored with it.
    """
    table = run.inputs.table
    if not joint.predicts:
        return
    adaptation = None if table.settings.weight else adapt_after_training(joint, table, run.hello.sites)
    if adaptation is not None:
        write_adaptation(SiteAdaptation(run.site.name, joint.model_id, adaptation, reading), folder)
    write_labels(joint.adapted(adaptation), table, folder / LABELS)


def predicted_labels(model: Model, table: Table) -> pd.DataFrame:
    """Give the rows that lack any label, each with its number in the source and its prediction columns."""
    return pd.concat(_parts(model, _unlabelled(model, table)), ignore_index=True)


def write_labels(model: Model, table: Table, path: Path) -> None:
    """Write `predicted_labels`, if there are any, without holding them all."""
    unlabelled = _unlabelled(model, table)
    if len(unlabelled):
        write_csv(_parts(model, unlabelled), path)


def _unlabelled(model: Model, table: Table) -> Table:
    empty = [~table.filled(name) for target in model.schema.targets for name in target.columns]
    rows = np.flatnonzero(np.any(empty, axis=0))
    return table.take(rows[np.argsort(table.positions[rows])])


def _parts(model: Model, table: Table) -> Iterator[pd.DataFrame]:
    source, settings = table.source, table.settings
    count = 1 + len(table) * len(table.columns) // _PART_CELLS
    chunks = [table.take(rows) for rows in np.array_split(np.arange(len(table)), count)]
    if settings.sites or settings.labelled < 1:
        # An experiment's source has the labels that were hidden, and each of its sites would read it again.
        for chunk in chunks:
            yield beside(pd.concat([chunk[key] for key in chunk.columns], axis=1), _predictions(model, chunk))
    elif isinstance(source, pd.DataFrame):
        for chunk in chunks:
            yield beside(source.take(chunk.positions), _predictions(model, chunk))
    else:
        cells = read_cells(source, settings.columns, settings.target, table.conventions)
        yield from beside_parts(cells, pd.concat(_predictions(model, chunk) for chunk in chunks))


def _predictions(model: Model, table: Table) -> pd.DataFrame:
    schema = model.schema
    blank = [kind_of(schema).blank(target, 0) for target in schema.targets]
    found = model.predictor.predict(schema, rows_of(schema, table)) if len(table) else blank
    added = prediction_columns(schema, found, model.settings.threshold)
    return added.assign(**{ROW: table.positions + 1}).set_axis(table.positions)


def keep_own_terms(checkpoints: Path, asks: Sequence[Ask]) -> None:
    """Put aside the site's exact scores and its findings in the data check.

    A later process writes the report, and by then the journal has dropped both.
    """
    for ask in asks:
        if isinstance(ask.payload, OwnScores):
            write_atomically(checkpoints / "own-scores", pack(ask.payload.exact()), private=True)
        elif ask.release.tag == "checkup" and isinstance(payload := evaluated(ask.payload), SiteSummary):
            write_atomically(checkpoints / "own-checkup", pack(payload), private=True)


def write_report(run: SiteRun, result: JobResult, withheld: bool, folder: Path, checkpoints: Path) -> None:
    """Write a deployed site's `report.html`, its numbers as `figures.json`, and any coefficients.

    Parameters
    ----------
    run, result
        The run, and what its job returned.
    withheld
        Whether the site's own figures were kept from the others.
    folder
        The site's folder for this run.
    checkpoints
        Where `keep_own_terms` has put the site's own terms.
    """
    from hedgerow.report.pages import site_page

    metrics = metrics_of(result, run.site.settings)
    figures = _own_figures(run, result, metrics, checkpoints) | {"sites": list(run.hello.names)}
    figures["withheld"] = withheld or run.site.name in metrics.get("withheld", {})
    write_atomically(folder / FIGURES, json.dumps(figures, indent=1, ensure_ascii=False).encode(), private=True)
    write_atomically(folder / REPORT, site_page(figures, kind_of(result.schema)).encode(), private=True)
    write_coefficients(metrics, folder)


def _own_figures(run: SiteRun, result: JobResult, metrics: Json, checkpoints: Path) -> Json:
    """Gather the site's counts, findings, scores and verdicts, beside the network's scores."""
    site, table, schema = run.site, run.inputs.table, result.schema
    own, held_out = _scores(site, table, result, _kept(checkpoints, "scores"))
    joining = result.validation.joining if result.validation else {}
    gains = judge_at_home(site.name, own, joining, kind_of(schema))
    checkup: SiteSummary | None = _kept(checkpoints, "checkup")
    account = site.ledger.account()
    return {
        "site": site.name,
        "run": run.hello.run,
        "job": site.job.name,
        "file": {"sha256": run.fingerprint, "fingerprint": site.disguised(run.fingerprint, lasting=True)},
        "model_id": metrics.get("model_id"),
        "rows": len(table),
        "rows_left_out": table.rows_left_out,
        "labels": {target.name: int(table.filled(target.columns[0]).sum()) for target in schema.targets},
        "missing": {table.spelling(key): int((~table.filled(key)).sum()) for key in table.features},
        "findings": checkup.oddities if checkup else {},
        "cohort": {"own": _own_cohort(site, table), "network": _lines(result.cohort)} if result.cohort else {},
        "held_out": held_out,
        **{key: sheet_metrics(own).get(key, {}) for key in ("scores", "baselines", "adapted")},
        "joining": {target: gain_metrics(gain) for target, gain in gains.items()},
        "network": {"rows": schema.rows, "scores": metrics.get("scores", {})},
        "coefficients": metrics.get("coefficients", {}),
        "warnings": metrics["warnings"],
        "privacy": metrics.get("privacy"),
        "outside_codebook": run.notes(),
        "sent": {"masked": account.total(True), "not_masked": account.total(False)} if account else {},
        "settings": site.settings.as_config(),
    }


def _scores(site: LocalSite, table: Table, result: JobResult, kept: ScoreSheet | None) -> tuple[ScoreSheet, bool]:
    """Give the site's scores, and whether they were held out. If the run scored none, they are those of the fit."""
    schema, model = result.schema, result.model
    if kept is not None and any(scores["rows"] for scores in kept.scores.values()):
        return kept, True
    if model is None or not schema.targets:
        return ScoreSheet({}), False
    task = labelled_task(model, table)
    alone, rows = Site.alone(site.name), np.flatnonzero(task.may_hold_out)
    if not len(rows):
        return ScoreSheet({}), False
    scored = ScoredRows.of(task, site.settings, rows, take_census(alone, task, site.settings, rows))
    answers = scored.predict(lambda places: model.predictor.predict(schema, task.rows[places]))
    return OwnScores(alone, replace(scored, answers={JOINT: answers})).exact(), False


def _own_cohort(site: LocalSite, table: Table) -> list[list[str]]:
    """Describe this site's rows alone, in the ordinary way even after a private run, and hide nothing."""
    whole = {"min_category_count": 1, "by": (), "epsilon": None}
    table = replace(table, settings=table.settings.model_copy(update=whole))
    with suppress(BadInput):  # such as a site that has no row
        inputs = Inputs(table, None, dict, NO_LIMITS, admit=lambda _: None)  # nothing of this leaves
        introduction = JOBS["describe"].introduce(inputs, site.identifiers)
        alone = {site.name: introduction}
        result = JOBS["describe"].run(Site.alone(site.name), replace(inputs, introductions=lambda: alone))
        return _lines(result.cohort) if result and result.cohort else []
    return []


def _lines(cohort: Cohort) -> list[list[str]]:
    lines = cohort_table.lines(cohort.cells, [cohort.everyone])
    return [["\N{EM SPACE}" * line.within + line.label, *line.texts] for line in lines]


def _kept(checkpoints: Path, tag: str) -> Any:
    path = checkpoints / f"own-{tag}"
    return unpack(path.read_bytes()) if path.exists() else None
