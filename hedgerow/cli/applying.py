"""`hedgerow predict` and `embed`, which apply a saved model to one file and send nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.cli.options import (
    Horizon,
    Many,
    Threshold,
    option,
    parse_keys,
)
from hedgerow.errors import BadInput, listing

if TYPE_CHECKING:
    from hedgerow.data.encoding import Rows
    from hedgerow.data.table import Table
    from hedgerow.models.model import Model
    from hedgerow.settings import Settings

FILE_KEYS = ("date-order", "decimal-mark", "sheet", "encoding", "columns", "optional-columns")
_option = partial(option, rich_help_panel="Columns, besides the model's own rules")

Missing = Annotated[Many, _option("[COL=]VALUE", "Read a value as missing. Repeatable.")]
Recode = Annotated[Many, _option("COL:OLD,OLD=NEW", "Replace values in a column. Repeatable.")]
Real = Annotated[Many, _option("COL[=VALUE]", "Accept a doubtful value as it stands. Repeatable.")]
Columns = Annotated[str | None, _option("A,B,C", "The column names, if FILE has no header.")]
FileKeys = Annotated[
    Many, _option("KEY=VALUE", "date-order, decimal-mark, sheet, encoding or optional-columns.", "--set")
]

_LONGEST_HEADER = 2**22  # bytes


@dataclass(frozen=True)
class InputFile:
    """A file, with the options that say how to read it."""

    path: Path
    missing: Many = None
    recode: Many = None
    columns: str | None = None
    keys: Many = None
    real: Many = None

    def check_out(self, out: Path) -> None:
        """Refuse an `--out` that is not CSV, or that would replace this file."""
        if not out.name.lower().endswith((".csv", ".csv.gz")):
            raise BadInput(f"--out is {out}, but the result is written as CSV. Give a name that ends in .csv.")
        if out.exists() and self.path.exists() and out.samefile(self.path):
            raise BadInput(f"--out is the input file, {self.path}, which would be replaced. Choose another name.")

    def read(self, model: "Model", threshold: float | None = None) -> tuple["Table", "Rows"]:
        """Read the file under the model's settings with these options added, and encode its rows for the model."""
        from hedgerow.data.read import naming
        from hedgerow.data.rows import require_columns, rows_of
        from hedgerow.data.rules import parse_rules
        from hedgerow.exchange.site import Site
        from hedgerow.jobs.check.idle_rules import find_matches, judge_rules
        from hedgerow.settings import resolve

        missing, recode, saved = self.missing or [], self.recode or [], model.settings
        rules = {"missing": [*saved.missing, *missing], "recode": [*saved.recode, *recode]}
        rules["real"] = [*saved.real, *(self.real or [])]
        given = resolve(self._file_keys() | rules | {"threshold": threshold})  # the saved keys are not checked again
        settings = saved.model_copy(update=given.model_dump(exclude={"method"}, exclude_unset=True))
        table = model.table(self.path, settings)
        with naming(self.path):
            named = list(filter(None, parse_rules(missing, recode)))
            require_columns(table, named, "which --missing or --recode names")
            new = settings.model_copy(update={"missing": (), "recode": tuple(recode)})
            home = Site.alone("")
            judge_rules(home, new, find_matches(home, replace(table, settings=new), model.schema.columns), saved=())
            return table, rows_of(model.schema, table)

    def settings(self, targets: list[str]) -> "Settings":
        """Give the settings by which the file is read where there is no model."""
        from hedgerow.settings import resolve

        return resolve(
            self._file_keys() | {"target": targets, "missing": self.missing or [], "recode": self.recode or []}
        )

    def _file_keys(self) -> dict[str, Any]:
        flags = {"columns": self.columns.split(",")} if self.columns else {}
        given = parse_keys(self.keys or [], flags)
        others = [key for key in given if key not in FILE_KEYS]
        if others:
            raise BadInput(f"The saved model decides {listing(others)}. Here, --set takes {listing(FILE_KEYS)}.")
        return {**given, **flags}


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")],
    file: Annotated[Path, typer.Argument(help="The rows to predict.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their predictions.")],
    site: Annotated[str | None, option("NAME", "Use the model adapted to this site of the run.")] = None,
    threshold: Threshold = None,
    horizon: Horizon = None,
    max_error: Annotated[float | None, option("E", "Accept only labels of which at most this share is wrong.")] = None,
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Add every class's probability.")] = False,
    missing: Missing = None,
    recode: Recode = None,
    real: Real = None,
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Write a file's rows with their predictions, and flag the rows unlike any seen in training."""
    from hedgerow.cli.by_site import by_site_column, of_site
    from hedgerow.data.writing import write_csv
    from hedgerow.models.model import cells_of
    from hedgerow.models.predictions import FLAG, beside_parts, prediction_columns
    from hedgerow.outcomes.regression import targets_of
    from hedgerow.report.terminal import warn
    from hedgerow.report.wording import accepted_labels
    from hedgerow.run_folder import load
    from hedgerow.run_folder.adaptations import StoredAdaptations

    source = InputFile(file, missing, recode, columns, keys, real)
    source.check_out(out)
    _keep_other_tables(out, FLAG)
    model = load(folder)
    if threshold is not None and not model.takes_threshold:
        raise BadInput("--threshold needs a target with two classes, and this model has none. Leave it out.")
    model.require_bounds(max_error)
    if max_error is not None and threshold not in (None, model.settings.threshold or 0.5):
        raise BadInput("--max-error holds at the threshold of training. Leave out --threshold, or train with it.")
    joint, stored = model.joint.predictor, StoredAdaptations(folder, model)
    if site is not None:
        model, note = of_site(stored, site)
    model = model.at_horizon(horizon)
    table, rows = source.read(model, threshold)
    if site is None:
        predictor, note = by_site_column(stored, table)
        model = replace(model, predictor=predictor)
    found, inspection = model.inspected(rows, table)
    added = prediction_columns(model.schema, found, table.settings.threshold, all_classes)
    accepted = {}
    if max_error is not None:
        of_joint = found if model.predictor is joint else joint.predict(model.schema, rows)
        accepted = model.accepted(of_joint, found, inspection, max_error)
    write_csv(beside_parts(cells_of(file, table.settings), added.assign(**accepted, **{FLAG: inspection.flags})), out)

    warn(inspection.warnings)
    unusual = (inspection.flags != "").sum()
    flagged = f" {unusual:,} are flagged in the column {FLAG}." if unusual else ""
    print(f"Model {model.model_id} predicted {len(rows):,} rows, now in {out}.{flagged}")
    if max_error is not None:
        for (name, bound), column in zip(model.bounds.items(), accepted.values(), strict=True):
            print(accepted_labels(name, int((column == "yes").sum()), len(rows), max_error, bound.errors.tolist()))
    if model.settings.status_columns:
        for target in targets_of(model.schema):
            print(f"{target.name}_risk is the probability of the event by {target.horizon:g}.")
    if note:
        print(note)


def embed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder of a tabfedsl model.")],
    file: Annotated[Path, typer.Argument(help="The rows to embed.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the rows with their embeddings.")],
    missing: Missing = None,
    recode: Recode = None,
    real: Real = None,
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
    from hedgerow.report.terminal import warn
    from hedgerow.run_folder import load

    source = InputFile(file, missing, recode, columns, keys, real)
    source.check_out(out)
    _keep_other_tables(out, r"embedding_\d+")
    model = load(folder)
    predictor = model.joint.predictor  # an adaptation leaves the encoder alone
    if not isinstance(predictor, TabFedSLPredictor):
        raise BadInput(f"The {model.settings.method} model in {folder} has no encoder. Train with --method tabfedsl.")
    table, rows = source.read(model)

    def parts() -> Iterator[pd.DataFrame]:
        start = 0
        for cells in cells_of(file, table.settings):
            for place, chunk in rows[start : start + len(cells)].chunks():
                embedding = pd.DataFrame(predictor.embed(model.schema, chunk))
                yield beside(cells.iloc[place], embedding.rename(columns=lambda unit: f"embedding_{unit + 1}"))
            start += len(cells)

    write_csv(parts(), out)
    warn(inspect(model.schema, rows, table).warnings)
    print(f"Model {model.model_id} embedded {len(rows):,} rows, now in {out}.")


def _keep_other_tables(out: Path, last_column: str) -> None:
    """Refuse to replace a table unless this command wrote it, which the pattern of its last column's name shows."""
    from hedgerow.data.read.formats import open_bytes

    if not out.is_file():
        return
    try:
        with open_bytes(out) as stream:
            start = stream.read(_LONGEST_HEADER)
    except (OSError, EOFError) as error:
        raise BadInput(f"--out is {out}, which exists and cannot be read. Choose another name.") from error
    header = re.sub(rb'"[^"]*"', b"", start).partition(b"\n")[0]  # a quoted name may hold a line break
    if start and not re.search(rf",{last_column}\r?$".encode(), header):
        raise BadInput(f"--out is {out}, which holds a table of another kind. Choose another name, or delete it.")
