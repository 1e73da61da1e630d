"""`hedgerow predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.options import Many, parse_keys
from hedgerow.errors import BadInput, listing

_FILE_KEYS = ("date-order", "decimal-mark", "sheet", "columns")
_COLUMNS = "Columns, besides the model's own rules"


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")],
    file: Annotated[Path, typer.Argument(help="The rows to predict.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their predictions.")],
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Predict the event from this probability, not the saved one.")
    ] = None,
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Add every class's probability.")] = False,
    missing: Annotated[
        Many, typer.Option(metavar="[COL=]VALUE", help="Read a value as missing.", rich_help_panel=_COLUMNS)
    ] = None,
    recode: Annotated[
        Many, typer.Option(metavar="COL:OLD,OLD=NEW", help="Replace values in a column.", rich_help_panel=_COLUMNS)
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="The names, if FILE has no header.", rich_help_panel=_COLUMNS)
    ] = None,
    keys: Annotated[
        Many,
        typer.Option("--set", metavar="KEY=VALUE", help="date-order, decimal-mark or sheet.", rich_help_panel=_COLUMNS),
    ] = None,
) -> None:
    """Write a file's rows with a predicted class and a confidence, and flag the rows unlike any seen in training."""
    from hedgerow.data.conform import require_columns, rows_of
    from hedgerow.data.harmonise import parse_rules
    from hedgerow.data.reading import naming
    from hedgerow.data.writing import write_csv
    from hedgerow.models.model import cells_of
    from hedgerow.models.predictions import FLAG, beside_parts, prediction_columns
    from hedgerow.run_folder import load
    from hedgerow.settings import resolve

    _check_out(out, file)
    model = load(folder)
    given = _file_keys(keys or [], columns)
    if threshold is not None and all(len(target.classes) != 2 for target in model.schema.targets):
        raise BadInput("--threshold needs a target with two classes, and this model has none. Leave it out.")
    rules = {
        "missing": [*model.settings.missing, *(missing or ())],
        "recode": [*model.settings.recode, *(recode or ())],
    }
    settings = resolve(model.config | given | rules | ({} if threshold is None else {"threshold": threshold}))

    table = model.table(file, settings)
    with naming(file):
        named = filter(None, parse_rules(missing or (), recode or ()))
        require_columns(table, list(named), "which --missing or --recode names")
        rows = rows_of(model.schema, table)
    del table
    found, inspection = model.inspected(rows)
    added = prediction_columns(model.schema.targets, found, settings.threshold, all_classes)
    write_csv(beside_parts(cells_of(file, settings), added.assign(**{FLAG: inspection.flags})), out)

    for warning in inspection.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    flagged = f" {count:,} are flagged in the column {FLAG}." if (count := (inspection.flags != "").sum()) else ""
    print(f"Model {model.model_id} predicted {len(rows):,} rows, now in {out}.{flagged}")


def _check_out(out: Path, file: Path) -> None:
    if not out.name.lower().endswith((".csv", ".csv.gz")):
        raise BadInput(f"--out is {out}, but predictions are written as CSV. Give a name that ends in .csv.")
    if out.exists() and file.exists() and out.samefile(file):
        raise BadInput(f"--out is the input file, {file}, which would be replaced. Choose another name.")


def _file_keys(pairs: list[str], columns: str | None) -> dict[str, object]:
    flags = {"columns": columns.split(",")} if columns else {}
    given = parse_keys(pairs, flags)
    if others := [key for key in given if key not in _FILE_KEYS]:
        raise BadInput(f"predict cannot set {listing(others)}. It takes {listing(_FILE_KEYS)}.")
    return {**given, **flags}
