"""`hedgerow adapt`, which fits a saved model to a site that took no part in training it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.applying import FILE_KEYS, Columns, FileKeys, InputFile, Missing, Real, Recode
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import counted

if TYPE_CHECKING:
    from hedgerow.data.table import Table
    from hedgerow.models.model import Model
    from hedgerow.outcomes.task import Task


def adapt(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of the joint model.")],
    file: Annotated[Path, typer.Argument(help="One site's rows, some of which have labels.")],
    out: Annotated[Path, typer.Option(metavar="DIR2", help="The folder to write the adapted model to.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model in DIR2.")] = False,
    missing: Missing = None,
    recode: Recode = None,
    real: Real = None,
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Adapt a saved model to one site's labelled rows, and say whether that helped. Nothing is sent anywhere."""
    from hedgerow import run_folder
    from hedgerow.jobs import adapting
    from hedgerow.outcomes import kind_of
    from hedgerow.report import terminal

    saved = run_folder.load(folder)
    if out.exists() and out.samefile(folder):
        raise BadInput(f"--out is {folder} itself, whose model would be replaced. Choose another folder.")
    run_folder.check_free(out, overwrite)
    if not saved.schema.targets:
        raise BadInput(f"The model in {folder} was trained without a target, so it has no predictions to adapt.")
    saved.require_predictions()
    table, _ = InputFile(file, missing, recode, columns, keys, real).read(saved)
    joint = _reading_as(table, saved.joint)
    task = _labelled(joint, table, file)
    model = joint.adapted(adapting.adapt(joint, task))
    if not model.is_adapted:
        raise BadInput(f"A model of the outcome {joint.settings.outcome!r} cannot be adapted.")
    scores, warnings = adapting.cross_validate(joint, task), list(_warnings(saved, table, task))
    metrics = {"model_id": model.model_id, "joint_model_id": joint.model_id, "settings": model.config, "sites": []}
    run_folder.save_adapted(model, metrics | {"adapting": scores, "warnings": warnings}, out, overwrite)

    terminal.warn(warnings)
    terminal.print_adapting(scores, kind_of(model.schema))
    print(f"Saved model {model.model_id} in {out}. It is as private as {file}.")


def _reading_as(table: "Table", model: "Model") -> "Model":
    """Store with the model how this table was read, since the site's next files will need the same options."""
    config = dict(model.config)
    for key in ("missing", "recode", *FILE_KEYS):
        value = getattr(table.settings, key.replace("-", "_"))
        config[key] = list(value) if isinstance(value, tuple) else value
    return replace(model, config=config)


def _labelled(model: "Model", table: "Table", file: Path) -> "Task":
    from hedgerow.data.read import naming
    from hedgerow.jobs.adapting import labelled_task

    with naming(file):
        task = labelled_task(model, table)
        if not len(task.rows):
            names = listing(target.name for target in model.schema.targets)
            raise BadInput(
                f"No row has a label that the model knows in {names}, so there is nothing to adapt to. Label some "
                "rows, or use the model as it is with `hedgerow predict`."
            )
    return task


def _warnings(saved: "Model", table: "Table", task: "Task") -> Iterator[str]:
    from hedgerow.models.input_warnings import inspect
    from hedgerow.outcomes import kind_of

    if saved.is_adapted:
        yield "The model was adapted before. That adaptation is set aside, and its joint model is adapted afresh."
    column = saved.settings.site_column
    sites = len(table.keys(column)[1]) if column and column in table else 1
    if sites > 1:
        yield f"The column {column!r} names {sites:,} sites, and their rows were all taken as one site's."
    for target, strata in zip(saved.schema.targets, task.strata.T, strict=True):
        levels, known = kind_of(saved.schema).levels(target), strata[strata >= 0]
        unknown = min(table[name].count() for name in target.columns) - len(known)
        if unknown:
            yield f"In {target.name!r}, {counted(unknown, 'label')} of none of the model's classes went unused."
        if len(levels) > 1 and len(known) > 1 and known.min() == known.max():
            yield (
                f"Every label in {target.name!r} is {levels[known[0]]!r}. The adapted model takes the labelled rows "
                "as typical of the site, so it is misled if they were chosen by their outcome."
            )
    yield from inspect(saved.schema, task.rows, table).warnings
