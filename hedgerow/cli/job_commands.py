"""The commands that ask the sites to do a job: `check`, `describe`, `train` and `evaluate`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.cli import options, private
from hedgerow.cli.job import JobRequest
from hedgerow.cli.options import Engine, Horizon, Many, Only, Quorum, Threshold, Wait, job_command, option, parse_keys
from hedgerow.errors import BadInput, RunFailed
from hedgerow.storage.files import writing

if TYPE_CHECKING:
    from hedgerow.models.model import Model

# The keys of metrics.json that `evaluate` prints.
_PRINTED = (
    *("scores", "meta_analysis", "evaluation", "model_id", "all_targets", "site_scores", "withheld", "details"),
    *("validation", "subgroups", "inclusion", "warnings", "sites", "rows_left_out", "versions", "masked", "rounds"),
)
_of_score = partial(option, rich_help_panel="An existing score", show_default=False)


@job_command(*options.OF_ANY_STUDY, *options.OF_TRAINING, "rows")
def check(job: JobRequest) -> None:
    """Show what train would make of the sites' tables, where they disagree and what the run would cost."""
    if "epsilon" in job.config:
        private.forecast(job)
        return
    if "rows" in job.config:
        raise BadInput("--rows is for a forecast under differential privacy. Add --epsilon and --codebook.")
    result = job.run("check")
    from hedgerow.report import terminal  # slow to import, so only once the job has said that it has begun

    assert result.findings is not None
    terminal.print_check(result.schema, result.findings.sites, result.metrics)


@job_command(*options.OF_ANY_STUDY)
def describe(job: JobRequest) -> None:
    """Write the table of who was studied: overall, by subgroup and by site. It needs no target.

    With --target TIME --event COL, or --censored COL, it also draws Kaplan-Meier curves.
    """
    if not job.config.get("out"):
        raise BadInput("Name the folder to write with --out.")
    out, result = Path(job.config["out"]), job.run("describe")
    from hedgerow.report import terminal

    assert result.cohort is not None
    terminal.print_description(result.cohort, result.metrics)
    terminal.print_left_out(result.metrics["left_out"])
    terminal.warn(result.metrics["warnings"])
    print(f"The table is in {out / 'cohort.csv'}, and its page is {out / 'report.html'}.")


@job_command(*options.OF_ANY_STUDY, *options.OF_TRAINING)
def train(job: JobRequest) -> None:
    """Train one model across the sites, score it on held-out rows, and write its run folder."""
    if not job.config.get("out"):
        raise BadInput("Name the run folder with --out.")
    out = Path(job.config["out"])
    try:
        metrics = job.run("train").metrics
    except (RunFailed, OSError) as error:
        from hedgerow.run_folder.ownership import is_unfinished

        hint = " Once that is put right, run the same command with --resume." if is_unfinished(out) else ""
        raise RunFailed(f"{str(error).rstrip('.')}.{hint}") from error
    from hedgerow.report import terminal
    from hedgerow.settings.common import DESIGN_KEYS

    terminal.print_training(metrics, str(out / "coefficients.csv"))
    terminal.print_left_out(metrics["left_out"])
    terminal.warn(metrics["warnings"])
    is_adapted = metrics["settings"]["target"] and not any(metrics["settings"][key] for key in DESIGN_KEYS)
    if len(metrics["sites"]) > 1 and is_adapted:
        where = f"its work folder, under runs/{metrics['run']}" if metrics["deployed"] else f"{out}.sites"
        print(f"Each site's adapted model, for predict --site, is in {where}. It is as private as the site's table.")
    print(f"Saved model {metrics['model_id']} in {out}. Its report is {out / 'report.html'}.")


def evaluate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="DIR FILE...", help="The model's run folder, unless --score is given, and the tables."),
    ] = None,
    out: Annotated[Path | None, option("DIR", "Also write a report and metrics.json in this folder.")] = None,
    overwrite: Annotated[bool, option(None, "Replace --out once the run has succeeded.", "--overwrite")] = False,
    resume: Annotated[bool, option(None, "Complete the unfinished run of --out.", "--resume")] = False,
    federation: Annotated[Path | None, option("DIR", "Score at this federation's sites, not on FILES.")] = None,
    engine: Annotated[Engine, option("NAME", "What simulates the sites: embedded or flower.")] = Engine.EMBEDDED,
    site_column: Annotated[str | None, option("COL", "Split one file into a site for each value of COL.")] = None,
    where: Annotated[Many, option("'COL>=18'", options.WHERE)] = None,
    by: Annotated[Many, option("COL", options.BY)] = None,
    chosen: Annotated[str | None, option("COL", options.CHOSEN)] = None,
    threshold: Threshold = None,
    horizon: Horizon = None,
    missing: Annotated[Many, option("[COL=]VALUE", "Also read this value as missing. Repeatable.")] = None,
    recode: Annotated[Many, option("COL:OLD,OLD=NEW", "Also replace these values. Repeatable.")] = None,
    derive: Annotated[Many, option("'NAME=EXPRESSION'", "Also make this column. Repeatable.")] = None,
    real: Annotated[Many, option("COL[=VALUE]", "Also overrule the data check on COL. Repeatable.")] = None,
    group: Annotated[str | None, option("COL", options.GROUP)] = None,
    keys: Annotated[Many, option("KEY=VALUE", "Any setting, such as masking=true.", "--set")] = None,
    score: Annotated[str | None, _of_score("COL", "Validate this column as it stands, with no model.")] = None,
    target: Annotated[Many, _of_score("COL", "The outcome that the score predicts, of two classes.")] = None,
    positive: Annotated[str | None, _of_score("CLASS", "The class that counts as the event.")] = None,
    scale: Annotated[str | None, _of_score("NAME", "probability, percent or points. Default: detected.")] = None,
    epsilon: Annotated[float | None, option("E", "Refused, with the reason.", hidden=True)] = None,
    wait: Wait = None,
    only: Only = None,
    quorum: Quorum = None,
) -> None:
    """Validate a saved model, or an existing risk score, on labelled rows: overall and by site.

    The scores are printed as JSON. With --out, a summary takes their place on a terminal, and always with --score.
    """
    from hedgerow.engines.evaluation import score_config
    from hedgerow.report import terminal

    flags: dict[str, Any] = {"threshold": threshold, "horizon": horizon, "where": where, "by": by, "chosen": chosen}
    flags |= {"missing": missing, "recode": recode, "derive": derive, "real": real, "site-column": site_column}
    flags |= {"score": score, "target": target, "positive": positive, "score-scale": scale, "epsilon": epsilon}
    flags |= {"out": out and str(out), "overwrite": overwrite or None, "resume": resume or None, "group": group}
    flags |= {"wait": wait, "only": only, "quorum": quorum}
    given = {key: value for key, value in flags.items() if value is not None}
    files, others, is_deployed = paths or [], parse_keys(keys or [], given), federation is not None
    if score is not None and files and files[0].is_dir():
        raise BadInput(f"--score takes no model, and {files[0]} is a folder. Give only the tables.")
    if score is not None:
        config = score_config(given | others, is_deployed)
    elif not files or target or positive:
        raise BadInput("Give a model's run folder, which decides the target, or give --score COL and --target COL.")
    else:
        folder, *files = files
        config = _model_config(folder, files, given, others, is_deployed)

    metrics = JobRequest(files, config, engine is Engine.FLOWER, federation).run("evaluate").metrics
    if out is not None and (score is not None or sys.stdout.isatty()):
        terminal.print_evaluation(metrics)
    else:
        printed = {key: metrics[key] for key in _PRINTED if key in metrics}
        with writing("standard output"):
            print(json.dumps(printed, indent=1, allow_nan=False), flush=True)
        terminal.print_headlines(metrics)
    terminal.warn(metrics["warnings"])
    if out is not None:
        print(f"The report is {out / 'report.html'}.", file=sys.stderr)


def _model_config(
    folder: Path, files: list[Path], flags: dict[str, Any], keys: dict[str, Any], is_deployed: bool
) -> dict[str, Any]:
    from hedgerow.engines.evaluation import evaluation_config, refuse_own_folder
    from hedgerow.run_folder import load

    model = load(folder)
    model.at_horizon(flags.get("horizon"))  # refused here, before any site is asked
    refuse_own_folder(folder, (flags | keys).get("out"))
    if model.is_adapted and is_deployed:
        raise BadInput(
            f"The model in {folder} is adapted to one site's labels, so it is not sent to other sites. Score it on "
            "a FILE, or score the joint model at the federation."
        )
    config = evaluation_config(model, flags, keys, is_deployed) | {"model": str(folder.absolute())}
    if len(files) == 1 and "site-column" not in config:
        config["site-column"] = _saved_site_column(model, files[0], config)
    return config


def _saved_site_column(model: "Model", file: Path, config: dict[str, Any]) -> str | None:
    """Give the column that split the training file, if it can split this one too."""
    from hedgerow.data.cells import name_key
    from hedgerow.data.table import cells_in
    from hedgerow.settings import resolve_run

    column, settings = model.settings.site_column, resolve_run(config)[1]
    if column is None or settings.sites:
        return None
    return column if name_key(column) in map(name_key, next(cells_in(file, settings)).columns) else None
