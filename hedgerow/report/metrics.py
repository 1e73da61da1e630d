"""Writes a job's typed result as the keys of `metrics.json`, which docs/metrics.md defines.

The pages and the terminal read only these keys, so the file holds every number that they show.
"""

from dataclasses import asdict

from hedgerow.jobs.patients import grouping_notice
from hedgerow.jobs.results import EXTERNAL, Comparison, Gain, Importance, JobResult, Joining, ScoreSheet, Validation
from hedgerow.models.error_bound import ErrorBound
from hedgerow.models.model import Model
from hedgerow.models.response_curves import response_curves
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.regression.estimates import Estimates
from hedgerow.report.across_sites import meta_analysis
from hedgerow.report.cautions import cautions, score_warnings
from hedgerow.settings import Settings

_ERROR_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)  # at which the report says how many labels are accepted
_MOST_CURVES, _MOST_TARGETS_WITH_CURVES = 6, 3


def metrics_of(result: JobResult, settings: Settings) -> Json:
    """Give the sites' part of the metrics of a run with these settings. A part that the job lacks gets no key."""
    parts = {
        "cohort": result.cohort_summary,
        "survival": result.survival,
        "coefficients": {target: _estimates(each) for target, each in result.estimates.items()},
        "complete_rows": result.complete_rows and asdict(result.complete_rows),
        "inclusion": result.inclusion and asdict(result.inclusion),
        "privacy": result.privacy,
        "forecast": result.forecast,
        "model_id": result.model.model_id if result.model else result.scored_model_id,
    }
    metrics: Json = {key: part for key, part in parts.items() if part}
    if result.validation is not None:
        metrics |= validation_metrics(result.validation, kind_of(result.schema).rise_name)
        if result.model and result.validation.importance and not result.estimates:
            metrics["response_curves"] = _response_curves(result.model, result.validation.importance)
    metrics["left_out"] = {name: str(why) for name, why in result.schema.left_out.items()}
    metrics["warnings"] = _warnings(result, settings)
    metrics["settings"] = result.model.config if result.model else settings.as_config()
    if result.grouped_by:
        metrics["settings"] = metrics["settings"] | {"group": result.grouped_by}
    if (
        result.validation is not None and result.validation.design in EXTERNAL
    ):  # these scores are all that the run is for
        metrics["evaluation"] = result.score or {"model_id": result.scored_model_id}
        metrics["warnings"] += cautions(metrics)
    return metrics


def _warnings(result: JobResult, settings: Settings) -> list[str]:
    of_job = list(result.warnings)
    if result.grouped_by:
        of_job.insert(0, grouping_notice(result.grouped_by, result.cohort is not None))
    if result.validation is not None:
        of_job += score_warnings(result.validation, settings)
    of_data = result.findings.warnings if result.findings else ()
    # A study is read for its estimates, so their faults come first.
    return [*of_job, *of_data] if result.estimates else [*of_data, *of_job]


def _response_curves(model: Model, importance: dict[str, Importance]) -> Json:
    """Draw the curves of the first few targets' most important columns."""
    columns = {name: [each.column for each in own.columns[:_MOST_CURVES]] for name, own in importance.items()}
    return response_curves(model.schema, model.predictor, dict(list(columns.items())[:_MOST_TARGETS_WITH_CURVES]))


def _estimates(estimates: Estimates) -> Json:
    """Give one target's regression. A term's figures stand beside its name, and `by_site` needs a named term."""
    entry = asdict(estimates)
    for term in (*entry["terms"], *entry["contrasts"]):
        term.update(term.pop("coefficient"))
    if estimates.by_site is None:
        del entry["by_site"]
    return entry


def validation_metrics(validation: Validation, rise_name: str) -> Json:
    """Give the keys about a model's scores. `rise_name` is the key of a column's importance."""
    design: Json = {"design": validation.design}
    if validation.design in EXTERNAL:
        design["adapted"] = validation.is_adapted
    elif validation.design != "private hold-out":
        design["notes"] = list(validation.notes)
    metrics = sheet_metrics(validation.overall) | {"validation": design}
    if validation.fits:
        design["fits"] = validation.fits
    if validation.sites:
        design |= {"rows": validation.rows, "groups": validation.groups}
        design |= {name: asdict(fit) for name, fit in validation.baseline_fits.items()}
        metrics["site_scores"] = {name: sheet and sheet_metrics(sheet) for name, sheet in validation.sites.items()}
        metrics["withheld"] = validation.withheld
    pooled = meta_analysis(validation)
    if pooled:
        metrics["meta_analysis"] = pooled
    if validation.subgroups:
        metrics["subgroups"] = {
            column: {value: scores and {"scores": scores} for value, scores in subgroups.items()}
            for column, subgroups in validation.subgroups.items()
        }
    if validation.importance:
        metrics["importance"] = {name: _importance(each, rise_name) for name, each in validation.importance.items()}
    if validation.bounds:
        metrics["acceptance"] = {name: _acceptance(bound) for name, bound in validation.bounds.items()}
    if validation.learning_curves:
        metrics["learning_curve"] = validation.learning_curves
    if validation.joining:
        metrics["joining"] = {name: _joining(each) for name, each in validation.joining.items()}
    return metrics


def sheet_metrics(sheet: ScoreSheet) -> Json:
    """Give the keys `scores`, `all_targets`, `details`, `baselines` and `adapted`, as far as a sheet has them."""
    parts = {
        "all_targets": sheet.all_targets,
        "details": sheet.details,
        "baselines": {target: _comparisons(rivals) for target, rivals in sheet.baselines.items()},
        "adapted": {
            target: _comparison(adapted) | {"against": _comparisons(sheet.adapted_against[target])}
            for target, adapted in sheet.adapted.items()
        },
    }
    return {"scores": sheet.scores} | {key: part for key, part in parts.items() if part}


def gain_metrics(gain: Gain) -> Json:
    """Give the rows, the scores alone, the adapted model's differences from them, and the verdict."""
    return {"rows": gain.rows, **_comparison(gain.alone), "verdict": gain.verdict}


def _comparison(comparison: Comparison) -> Json:
    differences = {key: asdict(difference) for key, difference in comparison.differences.items()}
    return {**comparison.scores, "differences": differences}


def _comparisons(rivals: dict[str, Comparison]) -> Json:
    return {name: _comparison(rival) for name, rival in rivals.items()}


def _joining(joining: Joining) -> Json:
    sites = {
        name: {
            "classes_lacking": site.classes_lacking,
            "own_rows": gain_metrics(site.own_rows),
            "all_rows": {"rows": site.all_rows.rows, **site.all_rows.ceiling, "verdict": site.all_rows.verdict},
        }
        for name, site in joining.sites.items()
    }
    return {
        "verdict": joining.verdict,
        "informative": joining.informative,
        "all_sites": gain_metrics(joining.all_sites),
        "sites": sites,
    }


def _acceptance(bound: ErrorBound) -> Json:
    least = float(bound.errors.min(initial=1))
    by_error = [{"max_error": rate, "share": bound.share_at(rate)} for rate in _ERROR_RATES]
    return {"least_error": least if least < 1 else None, "by_error": by_error}


def _importance(importance: Importance, rise_name: str) -> Json:
    columns = [{"column": each.column, rise_name: each.rise, "interval": each.interval} for each in importance.columns]
    return {"rows": importance.rows, "columns": columns}
