"""Which of the codebook's columns a private run reads. All of it is settled before a row is seen."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.codebook import Entry, inlined, read_codebook
from hedgerow.data.coded import load_coded, refuse_recoding_outside
from hedgerow.data.coded_criteria import cell_test
from hedgerow.data.criteria import criteria_of
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.notation import Conventions
from hedgerow.errors import BadInput
from hedgerow.models.private.basis import MOST_FEATURES
from hedgerow.numerics.noise import require_opendp
from hedgerow.settings import Settings, resolve, resolve_run


def prepared(config: Mapping[str, Any]) -> dict[str, Any]:
    """Give a run config as the sites get it, with a codebook's content in place of its path.

    Raises
    ------
    BadInput
        If a private run does not fit its codebook. That is found here, before any site is asked.
    """
    config = inlined(config)
    launch, settings = resolve_run(config)
    if settings.epsilon is not None:
        require_opendp()
        columns_read(settings, launch.job)
    return config


def columns_read(settings: Settings, job: str) -> dict[str, Entry]:
    """Give the codebook's entry for each column that a job reads: its own, and those that `--where` compares."""
    columns = described_columns(settings) if job == "describe" else training_columns(settings)
    held = set(map(name_key, columns))
    columns |= {name: entry for name, entry in _compared(settings).items() if name_key(name) not in held}
    if name_key(settings.group or "") in map(name_key, columns):
        raise BadInput(f"{settings.group!r} names the people to protect, so a private run cannot read it otherwise.")
    forced = set(map(name_key, settings.categorical))
    numbers = [name for name, entry in columns.items() if name_key(name) in forced and not entry.categories]
    if numbers:
        raise BadInput(f"The codebook decides the types, and {numbers[0]!r} is no category there. List its categories.")
    refuse_recoding_outside(settings, columns)
    return columns


def training_columns(settings: Settings) -> dict[str, Entry]:
    """Give the features in the order of their names, and then the target."""
    if settings.by:
        raise BadInput("Differential privacy covers --by in describe, and not in train. Leave it out, or use --where.")
    if len(settings.target) != 1:
        raise BadInput(
            "A private run trains a model of one --target. Name one, and train another for each further one."
        )
    codebook = read_codebook(settings.codebook)
    target, features = codebook.target(settings), codebook.features(settings)
    if not 0 < len(features) < MOST_FEATURES:
        raise BadInput(
            f"The run would read {len(features):,} of the codebook's columns, and needs from 1 to {MOST_FEATURES - 1}. "
            "Choose them with --use."
        )
    return dict(sorted(features.items(), key=lambda each: name_key(each[0]))) | {settings.target[0]: target}


def described_columns(settings: Settings) -> dict[str, Entry]:
    """Give the columns of the cohort table, with those of `--by` first."""
    codebook = read_codebook(settings.codebook)
    named = {name: codebook.entry(name, "which --by or --target names") for name in (*settings.by, *settings.target)}
    numbers = [name for name in settings.by if not named[name].categories]
    if numbers:
        raise BadInput(f"--by needs a column of categories, and the codebook lists none for {numbers[0]!r}.")
    columns: dict[str, tuple[str, Entry]] = {}
    for name, entry in (named | codebook.features(settings, with_targets=True)).items():
        columns.setdefault(name_key(name), (name, entry))
    if not columns:
        raise BadInput("No column of the codebook is left to describe.")
    return dict(columns.values())


def _compared(settings: Settings) -> dict[str, Entry]:
    """Give the columns that the criteria read. Whatever is wrong with one is found here, without any row."""
    if not settings.where:
        return {}
    codebook = read_codebook(settings.codebook)
    entries = codebook.columns | codebook.targets
    blank_row = pd.DataFrame(dict.fromkeys(entries, ""), index=[0])
    try:
        criteria = criteria_of(load_coded(blank_row, resolve({"where": settings.where}), entries, SiteReading()))
    except BadInput as error:
        raise BadInput(f"{error.public} A private run can compare only the codebook's columns.") from None
    compared = {criterion.column: codebook.entry(criterion.column, "") for criterion in criteria}
    for criterion in criteria:
        cell_test(criterion, compared[criterion.column], Conventions.of(settings))
    return compared
