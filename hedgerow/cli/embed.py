"""`hedgerow embed`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.applying import Columns, FileKeys, InputFile, Missing, Recode
from hedgerow.errors import BadInput


def embed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of a tabfedsl model.")],
    file: Annotated[Path, typer.Argument(help="The rows to embed.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their embeddings.")],
    missing: Missing = None,
    recode: Recode = None,
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Write a file's rows with the encoder's representation of each, for a model of your own."""
    import pandas as pd

    from hedgerow.data.writing import write_csv
    from hedgerow.models.input_warnings import inspect
    from hedgerow.models.model import cells_of
    from hedgerow.models.predictions import beside
    from hedgerow.models.tabfedsl.predictor import TabFedSLPredictor
    from hedgerow.run_folder import load

    source = InputFile(file, missing, recode, columns, keys)
    source.check_out(out)
    model = load(folder)
    predictor = model.predictor
    if not isinstance(predictor, TabFedSLPredictor):
        raise BadInput(f"The {model.settings.method} model in {folder} has no encoder. Train with --method tabfedsl.")
    settings, rows = source.read(model)

    def parts() -> Iterator[pd.DataFrame]:
        start = 0
        for cells in cells_of(file, settings):
            for place, chunk in rows[start : start + len(cells)].chunks():
                embedding = pd.DataFrame(predictor.embed(model.schema, chunk))
                yield beside(cells.iloc[place], embedding.rename(columns=lambda unit: f"embedding_{unit + 1}"))
            start += len(cells)

    write_csv(parts(), out)
    for warning in inspect(model.schema, rows).warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"Model {model.model_id} embedded {len(rows):,} rows, now in {out}.")
