"""`hedgerow evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.cli.job import Job
from hedgerow.cli.options import Engine, Many, Threshold, option, parse_keys, warn
from hedgerow.errors import BadInput, listing

_PRINTED = (
    *("scores", "model_id", "all_targets", "site_scores", "details", "validation"),
    *("warnings", "sites", "rows_left_out", "versions", "masked", "rounds"),
)
_FIXED_BY_THE_MODEL = ("method", "outcome", "target", "positive", "job", "model")


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of the model.")],
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled tables, one for each site.")] = None,
    federation: Annotated[Path | None, option("DIR", "Score at this federation's sites, not on FILES.")] = None,
    engine: Annotated[Engine, option("NAME", "embedded, or flower for `flwr run`.")] = Engine.EMBEDDED,
    threshold: Threshold = None,
    missing: Annotated[Many, option("[COL=]VALUE", "Also read this value as missing. Repeatable.")] = None,
    recode: Annotated[Many, option("COL:OLD,OLD=NEW", "Also replace these values. Repeatable.")] = None,
    keys: Annotated[Many, option("KEY=VALUE", "Any setting, such as masking=true.", "--set")] = None,
) -> None:
    """Score a saved model on labelled rows, overall and by site, as JSON on standard output."""
    from hedgerow.report.wording import cautions
    from hedgerow.run_folder import load

    model = load(folder)
    flags: dict[str, Any] = {"threshold": threshold, "missing": missing, "recode": recode}
    given = {key: value for key, value in flags.items() if value is not None}
    config = model.evaluation_config | {"model": str(folder.absolute())} | given | parse_keys(keys or [], given)
    for key in ("missing", "recode"):
        if key in given:
            config[key] = [*model.config[key], *given[key]]
    if fixed := [key for key in parse_keys(keys or [], {}) if key in _FIXED_BY_THE_MODEL]:
        raise BadInput(f"The saved model decides {listing(fixed)}. Leave that out of --set, or train another model.")
    if not model.schema.targets:
        raise BadInput(f"The model in {folder} was trained without a target, so it has nothing to be scored on.")
    if config["threshold"] != model.config["threshold"] and not model.takes_threshold:
        raise BadInput("--threshold needs a target with two classes, and this model has none.")
    metrics = Job(files or [], config, engine is Engine.FLOWER, federation).run("evaluate").metrics
    metrics["warnings"] += cautions(metrics)
    warn(metrics["warnings"])
    print(json.dumps({key: metrics[key] for key in _PRINTED if key in metrics}, indent=1, allow_nan=False))
