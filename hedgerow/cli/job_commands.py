"""The commands that ask the sites to do a job: `check`, `describe`, `train` and `evaluate`."""

import json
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
    *("scores", "model_id", "all_targets", "site_scores", "withheld", "details", "validation", "subgroups"),
    *("inclusion", "warnings", "sites", "rows_left_out", "versions", "masked", "rounds"),
)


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
    terminal.print_left_out(result.metrics["left_out"])
    terminal.warn(result.metrics["warnings"])
    terminal.print_description(result.cohort, result.metrics)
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

    terminal.print_left_out(metrics["left_out"])
    terminal.warn(metrics["warnings"])
    terminal.print_training(metrics, str(out / "coefficients.csv"))
    if len(metrics["sites"]) > 1 and metrics["settings"]["target"]:
        where = f"its work folder, under runs/{metrics['run']}" if metrics["deployed"] else f"{out}.sites"
        print(f"Each site's adapted model, for predict --site, is in {where}. It is as private as the site's table.")
    print(f"Saved model {metrics['model_id']} in {out}. Its report is {out / 'report.html'}.")


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of the model.")],
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled tables, one for each site.")] = None,
    federation: Annotated[Path | None, option("DIR", "Score at this federation's sites, not on FILES.")] = None,
    engine: Annotated[Engine, option("NAME", "embedded, or flower for `flwr run`.")] = Engine.EMBEDDED,
    site_column: Annotated[str | None, option("COL", "Split one file into a site for each value of COL.")] = None,
    where: Annotated[Many, option("'COL>=18'", options.WHERE)] = None,
    by: Annotated[Many, option("COL", options.BY)] = None,
    chosen: Annotated[str | None, option("COL", options.CHOSEN)] = None,
    threshold: Threshold = None,
    horizon: Horizon = None,
    missing: Annotated[Many, option("[COL=]VALUE", "Also read this value as missing. Repeatable.")] = None,
    recode: Annotated[Many, option("COL:OLD,OLD=NEW", "Also replace these values. Repeatable.")] = None,
    derive: Annotated[Many, option("'NAME=EXPRESSION'", "Also make this column. Repeatable.")] = None,
    real: Annotated[Many, option("COL[=VALUE]", "Also accept what the check doubts. Repeatable.")] = None,
    keys: Annotated[Many, option("KEY=VALUE", "Any setting, such as masking=true.", "--set")] = None,
    wait: Wait = None,
    only: Only = None,
    quorum: Quorum = None,
) -> None:
    """Score a saved model on labelled rows, overall and by site, as JSON on standard output."""
    from hedgerow.engines.evaluation import add_remarks, evaluation_config
    from hedgerow.report import terminal
    from hedgerow.run_folder import load

    model = load(folder)
    model.at_horizon(horizon)  # refused here, before any site is asked
    if model.is_adapted and federation is not None:
        raise BadInput(
            f"The model in {folder} is adapted to one site's labels, so it is not sent to other sites. Score it on "
            "a FILE, or score the joint model at the federation."
        )
    flags: dict[str, Any] = {"threshold": threshold, "horizon": horizon, "where": where, "by": by, "chosen": chosen}
    flags |= {"missing": missing, "recode": recode, "derive": derive, "real": real, "site-column": site_column}
    flags |= {"wait": wait, "only": only, "quorum": quorum}
    given = {key: value for key, value in flags.items() if value is not None}
    config = evaluation_config(model, given, parse_keys(keys or [], given), is_deployed=federation is not None)
    config["model"] = str(folder.absolute())
    if files and len(files) == 1 and "site-column" not in config:
        config["site-column"] = _saved_site_column(model, files[0], config)

    metrics = JobRequest(files or [], config, engine is Engine.FLOWER, federation).run("evaluate").metrics
    add_remarks(metrics, model)
    terminal.warn(metrics["warnings"])
    printed = {key: metrics[key] for key in _PRINTED if key in metrics}
    with writing("standard output"):
        print(json.dumps(printed, indent=1, allow_nan=False), flush=True)


def _saved_site_column(model: "Model", file: Path, config: dict[str, Any]) -> str | None:
    """Give the column that split the training file, if it can split this one too."""
    from hedgerow.data.cells import name_key
    from hedgerow.data.table import cells_in
    from hedgerow.settings import resolve_run

    column, settings = model.settings.site_column, resolve_run(config)[1]
    if column is None or settings.sites:
        return None
    return column if name_key(column) in map(name_key, next(cells_in(file, settings)).columns) else None
