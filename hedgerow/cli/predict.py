"""`hedgerow predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.applying import Columns, FileKeys, InputFile, Missing, Recode
from hedgerow.errors import BadInput


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")],
    file: Annotated[Path, typer.Argument(help="The rows to predict.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their predictions.")],
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Predict the event from this probability, not the saved one.")
    ] = None,
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Add every class's probability.")] = False,
    missing: Missing = None,
    recode: Recode = None,
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Write a file's rows with a predicted class and a confidence, and flag the rows unlike any seen in training."""
    from hedgerow.data.writing import write_csv
    from hedgerow.models.model import cells_of
    from hedgerow.models.predictions import FLAG, beside_parts, prediction_columns
    from hedgerow.run_folder import load

    source = InputFile(file, missing, recode, columns, keys)
    source.check_out(out)
    model = load(folder)
    if threshold is not None and not model.takes_threshold:
        raise BadInput("--threshold needs a target with two classes, and this model has none. Leave it out.")
    settings, rows = source.read(model, threshold)
    found, inspection = model.inspected(rows)
    added = prediction_columns(model.schema, found, settings.threshold, all_classes)
    write_csv(beside_parts(cells_of(file, settings), added.assign(**{FLAG: inspection.flags})), out)

    for warning in inspection.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    flagged = f" {count:,} are flagged in the column {FLAG}." if (count := (inspection.flags != "").sum()) else ""
    print(f"Model {model.model_id} predicted {len(rows):,} rows, now in {out}.{flagged}")
