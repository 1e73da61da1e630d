"""Builds the five kinds of `report.html`. Each is a header and a list of sections.

A page is one file that needs no network and runs no script. Everything in it that came from a user's file or from
another machine is escaped. Importing this module loads Jinja, so callers import it only when they write a page.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined, Template
from markupsafe import Markup

from hedgerow import formatting
from hedgerow.data.schema import Schema
from hedgerow.formatting import counted
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.report import cohort_table, few_labels, headlines, methods, plots, score_plots, tables, wording
from hedgerow.report.cautions import cautions
from hedgerow.report.equation import equations_of
from hedgerow.report.sections import site
from hedgerow.report.sections.cohort import BY_SITE, COHORT, SURVIVAL
from hedgerow.report.sections.equation import EQUATION
from hedgerow.report.sections.estimates import ESTIMATES
from hedgerow.report.sections.few_labels import FEW_LABELS
from hedgerow.report.sections.frame import FRAME, STYLE, Section
from hedgerow.report.sections.joining import JOINING
from hedgerow.report.sections.parts import MOST_ROWS, MOST_TARGETS, PARTS
from hedgerow.report.sections.run import AUDIT, METHODS, NETWORK, PRIVACY, WARNINGS
from hedgerow.report.sections.scores import COLUMNS, NOISY_SCORES, SUBGROUPS, scores_by_site, summary

_MOST_TARGETS_IN_A_TITLE = 3

# A template is rendered once, so optimising it would not pay.
_ENVIRONMENT = Environment(
    loader=DictLoader({"parts": PARTS}),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,
)
_ENVIRONMENT.globals.update(
    cohort_table=cohort_table,
    few_labels=few_labels,
    headlines=headlines,
    plots=plots,
    score_plots=score_plots,
    tables=tables,
    wording=wording,
    counted=counted,
    fixed=formatting.fixed,
    percent=formatting.percent,
    signed=formatting.signed,
    significant=formatting.significant,
    size=formatting.size,
    hidden=formatting.HIDDEN,
    most_rows=MOST_ROWS,
    most_targets=MOST_TARGETS,
)


@dataclass(frozen=True)
class _Header:
    """The top of a page: what `kind` of page it is, its `title`, a line of short `facts`, and a `lead` paragraph."""

    kind: str
    title: str
    facts: Sequence[str]
    lead: str = ""


def model_page(metrics: Json, model: Model) -> str:
    """Build the report of a run that trained a model, with or without differential privacy."""
    return _private_page(metrics, model) if "privacy" in metrics else _training_page(metrics, model)


def _training_page(metrics: Json, model: Model) -> str:
    """Put first what the run was for: a study's estimates, or else how well the model predicts."""
    schema, is_study, outcome = model.schema, "coefficients" in metrics, metrics["settings"]["outcome"]
    opening = _wanted((summary(outcome), metrics["scores"]))
    scores = _wanted(
        (FEW_LABELS, "learning_curve" in metrics),
        (scores_by_site(outcome, "Held-out scores"), metrics["scores"]),
        (SUBGROUPS, "subgroups" in metrics),
        (COLUMNS, "importance" in metrics),
    )
    equations = equations_of(model, metrics) if is_study else {}
    if is_study:
        sections = [
            ESTIMATES,
            WARNINGS,
            METHODS,
            *_wanted((EQUATION, equations)),
            *opening,
            JOINING,
            *scores,
            NETWORK,
            AUDIT,
        ]
    else:
        sections = [*opening, WARNINGS, JOINING, *scores, NETWORK, METHODS, AUDIT]
    facts = [
        counted(schema.rows, "row"),
        counted(len(schema.columns), "column"),
        metrics["settings"]["method"],
        wording.design(metrics),
        _code("model", metrics["model_id"]),
    ]
    kind = "Hedgerow study report" if is_study else "Hedgerow validation report"
    return _render(
        _Header(kind, _title_of(metrics, model), facts, wording.inclusion(metrics)),
        sections,
        metrics=metrics,
        schema=schema,
        outcome=kind_of(schema),
        warnings=metrics["warnings"] + cautions(metrics),
        methods=methods.of_training(metrics, model),
        equations=equations,
    )


def _private_page(metrics: Json, model: Model) -> str:
    schema = model.schema
    facts = [_about(schema.rows, metrics), counted(len(schema.columns), "column"), _code("model", metrics["model_id"])]
    warnings = [WARNINGS] if metrics["warnings"] else []
    return _render(
        _Header("Hedgerow report, with differential privacy", _title_of(metrics, model), facts),
        [NOISY_SCORES, PRIVACY, *warnings, METHODS, AUDIT],
        metrics=metrics,
        schema=schema,
        outcome=kind_of(schema),
        privacy=metrics["privacy"],
        warnings=metrics["warnings"],
        methods=methods.of_private_training(metrics, model),
    )


def evaluation_page(metrics: Json, schema: Schema) -> str:
    """Build the page of `evaluate`, for a saved model or an existing score."""
    outcome, score = metrics["settings"]["outcome"], metrics["evaluation"].get("column")
    sections = _wanted(
        (summary(outcome), True),
        (WARNINGS, True),
        (scores_by_site(outcome, "Scores in full"), True),
        (SUBGROUPS, "subgroups" in metrics),
        (METHODS, True),
        (AUDIT, True),
    )
    title = f"{score or 'A saved model'} as a predictor of {_targets_and_sites(metrics, schema)}"
    facts = [counted(metrics["validation"]["rows"], "scored row"), wording.design(metrics)]
    if not score:
        facts.append(_code("model", metrics["model_id"]))
    lead = f"{headlines.about_score(metrics)} {wording.inclusion(metrics)}".strip()
    return _render(
        _Header("Hedgerow evaluation report", title, facts, lead),
        sections,
        metrics=metrics,
        schema=schema,
        outcome=kind_of(schema),
        warnings=metrics["warnings"],
        methods=methods.of_evaluation(metrics),
    )


def cohort_page(metrics: Json, cohort: Cohort) -> str:
    """Build the page of `describe`."""
    is_private = "privacy" in metrics
    has_curves = any(entry["curves"] for entry in metrics.get("survival", {}).values())
    sections = _wanted(
        (COHORT, True),
        (WARNINGS, metrics["warnings"]),
        (PRIVACY, is_private),
        (SURVIVAL, has_curves),
        (BY_SITE, cohort.sites),
        (METHODS, True),
        (AUDIT, True),
    )
    if is_private:
        rows = _about(cohort.everyone.rows, metrics)
    else:
        rows = wording.inclusion(metrics) or counted(cohort.everyone.rows, "row")
    return _render(
        _Header("Hedgerow cohort table", f"Who was studied at {counted(len(metrics['sites']), 'site')}", [rows]),
        sections,
        metrics=metrics,
        cohort=cohort,
        privacy=metrics.get("privacy"),
        warnings=metrics["warnings"],
        methods=methods.of_private_cohort(metrics) if is_private else methods.of_cohort(metrics),
    )


def site_page(figures: Json, outcome: OutcomeKind) -> str:
    """Build a deployed site's own page, from the `figures` that never left it."""
    is_held_out = figures["held_out"] and figures["job"] != "evaluate"
    sections = _wanted(
        (PRIVACY, figures["privacy"]),
        (site.ESTIMATES, figures["coefficients"]),
        (site.JOINING, figures["joining"]),
        (replace(site.SCORES, title="Held-out scores") if is_held_out else site.SCORES, figures["scores"]),
        (site.COHORT, figures["cohort"]),
        (site.TABLE, True),
        (replace(WARNINGS, title="The network's warnings"), True),
        (site.SETTINGS, True),
    )
    facts = [figures["job"], _code("run", figures["run"])]
    if figures["model_id"]:
        facts.append(_code("model", figures["model_id"]))
    if figures["sites"]:
        others = [name for name in figures["sites"] if name != figures["site"]]
        facts.append(f"with {', '.join(others) or 'no other site'}")
    return _render(
        _Header("Hedgerow site report", figures["site"], facts, wording.about_site_page(figures["withheld"])),
        sections,
        site=figures,
        outcome=outcome,
        privacy=figures["privacy"],
        warnings=figures["warnings"],
    )


def _render(header: _Header, sections: Sequence[Section], **values: Any) -> str:
    """Fill each section's template with the values, and put the frame around them."""
    bodies = [(section, Markup(_compiled(section.template).render(values))) for section in sections]
    return _ENVIRONMENT.from_string(FRAME).render(header=header, sections=bodies, style=STYLE)


@cache
def _compiled(template: str) -> Template:
    return _ENVIRONMENT.from_string('{% import "parts" as parts with context %}' + template)


def _wanted(*choices: tuple[Section, object]) -> list[Section]:
    """Keep each section that has something to show."""
    return [section for section, content in choices if content]


def _title_of(metrics: Json, model: Model) -> str:
    if not model.schema.targets:
        return f"Learning without a target at {counted(len(metrics['sites']), 'site')}"
    verb = "Regression of" if "coefficients" in metrics else "Predicting"
    return f"{verb} {_targets_and_sites(metrics, model.schema)}"


def _targets_and_sites(metrics: Json, schema: Schema) -> str:
    names = [target.name for target in schema.targets]
    targets = f"{len(names)} targets" if len(names) > _MOST_TARGETS_IN_A_TITLE else ", ".join(names)
    return f"{targets} at {counted(len(metrics['sites']), 'site')}"


def _about(noisy_count: int | None, metrics: Json) -> str:
    return f"About {counted(noisy_count, 'person' if metrics['settings']['group'] else 'row')}"


def _code(label: str, name: str) -> Markup:
    return Markup("{} <code>{}</code>").format(label, name)
