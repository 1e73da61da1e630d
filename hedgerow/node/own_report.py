"""A deployed site's own figures, worked out at home for its own report. Nothing here reaches the gate.

So they are whole, whatever the site withheld from the others, and no floor applies to them.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.data.coded import CodedTable
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs import JOBS
from hedgerow.jobs.adapting import labelled_task
from hedgerow.jobs.check.summary import SiteSummary
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.limits import NO_LIMITS
from hedgerow.jobs.validation import site_gain
from hedgerow.jobs.validation.scoring import ScoredRows, own_totals, read_totals
from hedgerow.node import history
from hedgerow.node.deployed import DeployedSite
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import ScoreTotals
from hedgerow.report import cohort_table
from hedgerow.report.metrics import metrics_of
from hedgerow.run_folder.tables import write_coefficients
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

REPORT, FIGURES = "report.html", "figures.json"
# The site's own term of the held-out scores, and its findings in the data check. A later process writes the report,
# and by then the journal has dropped both.
_KEPT = {"scores": ScoreTotals, "checkup": SiteSummary}


def keep_own_terms(site: DeployedSite, asks: Sequence[Ask]) -> None:
    """Put aside what the report will need of this round's payloads. Both have been computed already."""
    for ask in asks:
        if (kind := _KEPT.get(ask.release.tag)) and isinstance(payload := evaluated(ask.payload), kind):
            write_atomically(site.checkpoints / f"own-{ask.release.tag}", pack(payload), private=True)


def write_report(site: DeployedSite, table: Table, result: JobResult, sites: Sequence[str], withheld: bool) -> None:
    """Write `report.html`, and its numbers as `figures.json`, in the site's run folder, with any coefficients."""
    from hedgerow.report.site_page import render_site

    metrics = metrics_of(result)
    figures = own_figures(site, table, result, metrics) | {"sites": list(sites)}
    figures["withheld"] = withheld or site.name in metrics.get("withheld", {})
    write_atomically(site.results / FIGURES, json.dumps(figures, indent=1, ensure_ascii=False).encode(), private=True)
    write_atomically(site.results / REPORT, render_site(figures, kind_of(result.schema)).encode(), private=True)
    write_coefficients(metrics, site.results)


def own_figures(site: DeployedSite, table: Table, result: JobResult, metrics: Json) -> Json:
    """The site's counts, findings, scores and verdicts, beside the network's scores."""
    schema, run = result.schema, site.results.name
    own, held_out = _scores(site, table, result)
    checkup: SiteSummary | None = _kept(site, "checkup")
    account = history.accounts(entry for entry in history.entries(site.ledger) if entry.run == run).get(run)
    return {
        "site": site.name,
        "run": run,
        "job": site.job.name,
        "model_id": metrics.get("model_id"),
        "rows": len(table),
        "rows_left_out": table.rows_left_out,
        "labels": {target.name: int(table.filled(target.columns[0]).sum()) for target in schema.targets},
        "missing": {table.spelling(key): int((~table.filled(key)).sum()) for key in table.features},
        "findings": checkup.oddities if checkup else {},
        "cohort": {"own": _own_cohort(site, table), "network": _lines(result.cohort)} if result.cohort else {},
        "held_out": held_out,
        **{key: own.get(key, {}) for key in ("scores", "baselines", "adapted")},
        "joining": _verdicts(site.name, schema, own, metrics),
        "network": {"rows": schema.rows, "scores": metrics.get("scores", {})},
        "coefficients": metrics.get("coefficients", {}),
        "warnings": metrics["warnings"],
        "privacy": metrics.get("privacy"),
        "outside_codebook": table.notes() if isinstance(table, CodedTable) else [],
        "sent": {"masked": account.total(True), "not_masked": account.total(False)} if account else {},
        "settings": site.settings.as_config(),
    }


def _scores(site: DeployedSite, table: Table, result: JobResult) -> tuple[Json, bool]:
    """The site's scores, and whether their labels were held out. If the run scored none, they are those of the fit."""
    schema, model, totals = result.schema, result.model, _kept(site, "scores")
    if totals is not None and totals.rows:
        return read_totals(totals, schema, whole_network=False, floor=1), True
    if model is None or not schema.targets or not len((task := labelled_task(model, table)).rows):
        return {}, False
    scored = ScoredRows.of(Site.alone(site.name), task, site.settings, np.arange(len(task.rows)))
    totals = own_totals(scored, lambda rows: model.predictor.predict(schema, task.rows[rows]), {})
    return read_totals(totals, schema, whole_network=False, floor=1), False


def _verdicts(name: str, schema: Schema, own: Json, metrics: Json) -> Json:
    """The network's verdict on a site that was shown. A withheld one adds its tests to theirs, and judges itself."""
    kind, joining = kind_of(schema), metrics.get("joining", {})
    shown = [site["own_rows"] for each in joining.values() for site in each["sites"].values()]
    unjudged = {
        target: {"rows": own["scores"][target]["rows"], **adapted["against"]["own"]}
        for target, adapted in own.get("adapted", {}).items()
        if target in joining and name not in joining[target]["sites"]
    }
    tests = [p_value for entry in (*shown, *unjudged.values()) for p_value, _ in site_gain.tests_of(entry, kind)]
    cutoff = site_gain.discovery_cutoff(tests)
    verdicts = {target: each["sites"][name]["own_rows"] for target, each in joining.items() if name in each["sites"]}
    for target, entry in unjudged.items():
        verdicts[target] = entry | {"verdict": site_gain.verdict(entry, kind, cutoff, joining[target]["informative"])}
    return verdicts


def _own_cohort(site: DeployedSite, table: Table) -> list[list[str]]:
    """The same description of this site's rows alone, in which nothing is hidden."""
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


def _kept(site: DeployedSite, tag: str) -> Any:
    path: Path = site.checkpoints / f"own-{tag}"
    return unpack(path.read_bytes()) if path.exists() else None
