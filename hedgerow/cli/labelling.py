"""`hedgerow suggest` and `merge`, which take rows to a person and bring their labels back. They send nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.applying import Columns, FileKeys, InputFile, Missing, Real, Recode
from hedgerow.cli.options import Many, option
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import argument, counted

if TYPE_CHECKING:
    from hedgerow.data.encoding import Rows
    from hedgerow.data.table import Table
    from hedgerow.models.model import Model

RANDOM_SHARE = 0.2
_MOST_LISTED = 12  # different labels


def suggest(
    paths: Annotated[list[Path], typer.Argument(metavar="[DIR] FILE", help="The run folder, if any, and the table.")],
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many rows to suggest.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write them, for a person to label.")],
    site: Annotated[str | None, option("NAME", "Use the model adapted to this site of the run.")] = None,
    target: Annotated[Many, option("COL", "Without DIR: the column to fill in. Repeatable.")] = None,
    random: Annotated[float, option("SHARE", "The share that is drawn at random.", min=0, max=1)] = RANDOM_SHARE,
    missing: Missing = None,
    recode: Recode = None,
    real: Real = None,
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Write the unlabelled rows that are most worth labelling next. Without a model, they are all drawn at random."""
    import numpy as np

    from hedgerow.data.batches import batch_of
    from hedgerow.data.table import load_table
    from hedgerow.data.writing import write_csv
    from hedgerow.models.model import cells_of
    from hedgerow.models.suggesting import next_rows

    *folders, file = paths
    if len(folders) + bool(target) != 1 or (site and not folders):
        raise BadInput("Give a run folder and a table or, before there is any model, a table and its --target.")
    source = InputFile(file, missing, recode, columns, keys, real)
    source.check_out(out)
    if out.exists():
        raise BadInput(f"{out} exists, and may hold labels that have not been merged. Choose another name.")
    if folders:
        table, guide = _under_model(source, folders[0], site)
    else:
        settings = source.settings(target or [])
        table, guide = load_table(file, settings, text=list(next(cells_of(file, settings)).columns)), None
    targets, nothing = table.settings.label_columns, np.zeros(len(table), bool)
    labelled = np.column_stack([table.filled(name) if name in table else nothing for name in targets])
    drawn, chosen = (table.positions[each] for each in next_rows(table, labelled, count, random, guide))
    rows = len(drawn) + len(chosen)
    if not rows:
        raise BadInput(f"Every row of {file} has its label. If some cells stand for none, name them with --missing.")
    write_csv(batch_of(cells_of(file, table.settings), targets, drawn, chosen), out)

    no_more = " No other row lacks a label." if rows < count else ""
    print(f"Wrote {counted(rows, 'row')} to {out}: {len(chosen):,} chosen, and {len(drawn):,} at random.{no_more}")
    options = [f"--target {argument(name)}" for name in targets] + [f"--set {argument(key)}" for key in keys or []]
    options += [f"--columns {argument(','.join(table.settings.columns))}"] if table.settings.columns else []
    options += [f"--chosen {argument(table.settings.chosen)}"] if table.settings.chosen != "label_reason" else []
    print(f"Fill in {listing(targets)}, and then run:")
    print(f"  hedgerow merge {argument(str(file))} {argument(str(out))} {' '.join(options)} --out NEW.csv")


def _under_model(source: InputFile, folder: Path, site: str | None) -> tuple["Table", tuple["Model", "Rows"]]:
    """Read the rows that the model's run would keep. A criterion about a label cannot be tried yet."""
    import numpy as np

    from hedgerow.cli.by_site import of_site
    from hedgerow.data.cells import name_key
    from hedgerow.data.criteria import criteria_of
    from hedgerow.models.input_warnings import inspect
    from hedgerow.report.terminal import warn
    from hedgerow.run_folder import load
    from hedgerow.run_folder.adaptations import StoredAdaptations

    model = load(folder)
    if not model.schema.targets:
        raise BadInput(f"The model in {folder} has no target. Leave it out, and name the column with --target.")
    if site is not None:
        model, _ = of_site(StoredAdaptations(folder, model), site)
    table, rows = source.read(model)
    warn(inspect(model.schema, rows, table).warnings)
    labels, kept = set(map(name_key, table.settings.label_columns)), np.ones(len(table), bool)
    for criterion in criteria_of(table):
        kept &= name_key(criterion.column) in labels or table.meets(criterion)
    return table.take(np.flatnonzero(kept)), (model, rows[kept])


def merge(
    file: Annotated[Path, typer.Argument(help="The table that the batch was made from.")],
    batch: Annotated[Path, typer.Argument(help="What `suggest` wrote, with labels filled in.")],
    target: Annotated[list[str], option("COL", "The column that was filled in. Repeatable.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the table with the new labels.")],
    chosen: Annotated[str, option("COL", "The table's column for why a row was labelled.")] = "label_reason",
    columns: Columns = None,
    keys: FileKeys = None,
) -> None:
    """Copy the labels of a batch into a new version of its table, with the reason why each row was labelled."""
    import pandas as pd

    from hedgerow.data.batches import merged
    from hedgerow.data.cells import value_key
    from hedgerow.data.notation import Conventions
    from hedgerow.data.read import read_cells
    from hedgerow.data.read.tables import has_semicolons
    from hedgerow.data.writing import write_csv
    from hedgerow.models.model import cells_of
    from hedgerow.report.terminal import warn

    source = InputFile(file, columns=columns, keys=keys)
    source.check_out(out)
    if out.exists():
        raise BadInput(f"{out} exists, and may hold labels that {file} lacks. Choose another name, or delete it.")
    settings = source.settings(target)
    table, filled = pd.concat(cells_of(file, settings)), pd.concat(read_cells(batch))
    new, added, reached = merged(table, filled.reset_index(drop=True), target, chosen)
    *labels, reasons = added.items()
    if not reasons[1]:
        raise BadInput(f"{batch} has no label in {listing(target)} that the table lacks. Fill it in, and save it.")
    separator = ";" if has_semicolons(file, settings.columns, settings.target, Conventions.of(settings)) else ","
    write_csv(new, out, keeps_signs=True, separator=separator)

    print(f"Merged the labels of {reasons[1].total():,} of the batch's {counted(len(filled), 'row')} into {out}.")
    if reached:
        print(f"The random draws have reached {counted(reached, 'chosen row')}, now marked random and to be scored.")
    for name, counts in labels:
        known = set(map(value_key, table[name].dropna().unique())) - {""} if name in table else set()
        if len(counts) <= _MOST_LISTED:
            print(f"{name}: " + ", ".join(f"{rows:,} {value!r}" for value, rows in counts.most_common()))
            strange = [value for value in counts if value_key(value) not in known]
            if known and strange:
                warn([f"{name!r} had no {listing(strange)} before. If that is a slip, correct it and merge again."])
