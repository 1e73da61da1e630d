"""What the commands that apply a saved model to one file share: their options, and the way to the file's rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.cli.options import Many, parse_keys
from hedgerow.errors import BadInput, listing

if TYPE_CHECKING:
    from hedgerow.data.encoding import Rows
    from hedgerow.models.model import Model
    from hedgerow.settings import Settings

_FILE_KEYS = ("date-order", "decimal-mark", "sheet", "columns")


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel="Columns, besides the model's own rules")


Missing = Annotated[Many, _option("[COL=]VALUE", "Read a value as missing. Repeatable.")]
Recode = Annotated[Many, _option("COL:OLD,OLD=NEW", "Replace values in a column. Repeatable.")]
Columns = Annotated[str | None, _option("A,B,C", "The column names, if FILE has no header.")]
FileKeys = Annotated[Many, _option("KEY=VALUE", "date-order, decimal-mark or sheet.", "--set")]


@dataclass(frozen=True)
class InputFile:
    """A file, with the options that say how to read it."""

    path: Path
    missing: Many = None
    recode: Many = None
    columns: str | None = None
    keys: Many = None

    def check_out(self, out: Path) -> None:
        """Refuse an `--out` that is not CSV, or that would replace this file."""
        if not out.name.lower().endswith((".csv", ".csv.gz")):
            raise BadInput(f"--out is {out}, but the result is written as CSV. Give a name that ends in .csv.")
        if out.exists() and self.path.exists() and out.samefile(self.path):
            raise BadInput(f"--out is the input file, {self.path}, which would be replaced. Choose another name.")

    def read(self, model: "Model", threshold: float | None = None) -> tuple["Settings", "Rows"]:
        """The model's settings with these options added, and the file's rows under them."""
        from hedgerow.data.read import naming
        from hedgerow.data.rows import require_columns, rows_of
        from hedgerow.data.rules import parse_rules
        from hedgerow.settings import resolve

        missing, recode, saved = self.missing or [], self.recode or [], model.settings
        rules = {"missing": [*saved.missing, *missing], "recode": [*saved.recode, *recode]}
        given = resolve(self._file_keys() | rules | {"threshold": threshold})  # the saved keys are not checked again
        settings = saved.model_copy(update=given.model_dump(exclude_unset=True))
        table = model.table(self.path, settings)
        with naming(self.path):
            require_columns(
                table, list(filter(None, parse_rules(missing, recode))), "which --missing or --recode names"
            )
            return settings, rows_of(model.schema, table)

    def _file_keys(self) -> dict[str, Any]:
        flags = {"columns": self.columns.split(",")} if self.columns else {}
        given = parse_keys(self.keys or [], flags)
        if others := [key for key in given if key not in _FILE_KEYS]:
            raise BadInput(f"The saved model decides {listing(others)}. Here, --set takes {listing(_FILE_KEYS)}.")
        return {**given, **flags}
