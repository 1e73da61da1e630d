"""`hedgerow embed`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.errors import BadInput


def embed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of a tabfedsl model.")],
    file: Annotated[Path, typer.Argument(help="The rows to embed.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their embeddings.")],
) -> None:
    """Write a file's rows with the encoder's representation of each, for a model of your own."""
    import pandas as pd

    from hedgerow.data.conform import rows_of
    from hedgerow.data.reading import naming
    from hedgerow.data.writing import write_csv
    from hedgerow.models.guards import inspect
    from hedgerow.models.model import cells_of
    from hedgerow.models.predictions import beside
    from hedgerow.models.tabfedsl import TabFedSLPredictor
    from hedgerow.run_folder import load

    if not out.name.lower().endswith((".csv", ".csv.gz")):
        raise BadInput(f"--out is {out}, but embeddings are written as CSV. Give a name that ends in .csv.")
    if out.exists() and file.exists() and out.samefile(file):
        raise BadInput(f"--out is the input file, {file}, which would be replaced. Choose another name.")
    model = load(folder)
    predictor = model.predictor
    if not isinstance(predictor, TabFedSLPredictor):
        raise BadInput(f"The {model.settings.method} model in {folder} has no encoder. Train with --method tabfedsl.")
    table = model.table(file)
    with naming(file):
        rows = rows_of(model.schema, table)

    def parts() -> Iterator[pd.DataFrame]:
        start = 0
        for cells in cells_of(file, model.settings):
            for place, chunk in rows[start : start + len(cells)].chunks():
                embedding = pd.DataFrame(predictor.embed(model.schema, chunk))
                yield beside(cells.iloc[place], embedding.rename(columns=lambda unit: f"embedding_{unit + 1}"))
            start += len(cells)

    write_csv(parts(), out)
    for warning in inspect(model.schema, rows).warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"Model {model.model_id} embedded {len(rows):,} rows, now in {out}.")
