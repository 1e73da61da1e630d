"""What the floor and the caps changed, as sentences. None of them gives a count that is under the floor."""

import numpy as np

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import listing
from hedgerow.jobs.schema.labels import LOTS
from hedgerow.jobs.schema.merging import Merges, Merging
from hedgerow.outcomes import kind_of


def model_warnings(
    schema: Schema, merging: Merging, least_lots: list[int], uses_unlabelled: bool, cap_matters: bool
) -> list[str]:
    """How the saved model's rows differ from the files'. A cap that could change nothing is not mentioned."""
    rule, warnings = f"min-category-count={schema.floor}", []
    if columns := _columns(schema, merging.labelled):
        warnings.append(
            f"In {columns}, some categories, missing cells or unusual values occur in fewer labelled rows than {rule}, "
            "so they were merged with others for training."
        )
    if padded := [target.name for target, lot in zip(schema.targets, least_lots, strict=True) if lot < LOTS]:
        warnings.append(
            f"Fewer rows than {rule} may lack a usable label in {listing(padded)}. So that no difference of sums shows "
            "them, a few labelled rows were treated as unlabelled too."
        )
    if schema.most_features is not None and (cap_matters or not uses_unlabelled):
        warnings.append(
            f"The rule max-features-per-row held the model to {schema.most_features:,} features, of which the table's "
            f"own columns take {len(input_names(schema)):,}."
            + " The unlabelled rows were too few to be used under it."
            * (not uses_unlabelled)
        )
    return warnings


def fold_notes(schema: Schema, merging: Merging, wanted_fits: int) -> list[str]:
    """How the fits that are scored differ from the saved model's."""
    rule, notes = f"min-category-count={schema.floor}", []
    if len(merging.folds) < wanted_fits or (wanted_fits == 1 < len(merging.folds) and schema.labels < 5 * schema.floor):
        notes.append(f"The labels could not fill the usual folds to {rule}, so the run had {len(merging.folds)} folds.")
    if columns := _columns(schema, *merging.folds):
        notes.append(f"Where a fold held fewer rows of a value than {rule}, that fold's fit merged it, in {columns}.")
    joined = [(blocks != np.arange(len(blocks))[:, None]).any() for blocks in merging.blocks]
    names = [target.name for target, own in zip(schema.targets, joined, strict=False) if own]
    if names and not kind_of(schema).has_levels:
        notes.append(
            f"Where a fold held fewer events, or labels other than 0, in {listing(names)} than {rule}, its fit left "
            "out further such rows. The saved model uses them, and may do better than the scores show."
        )
    elif names:
        notes.append(
            f"Where a fold held fewer rows of a class of {listing(names)} than {rule}, its fit left out further rows "
            "of that class. The saved model uses them, and may do better on rare classes than the scores show."
        )
    return notes


def _columns(schema: Schema, *merges: Merges) -> str:
    names = [*(column.column for column in schema.numeric), *(column.name for column in schema.categorical)]
    return listing(dict.fromkeys(names[place] for own in merges for place, _ in own))
