"""Chooses the model that `hedgerow predict` gives each row: the joint one, or one adapted to a site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.cells import value_key
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.formatting import argument, counted
from hedgerow.models.adaptation import AdaptedPredictor
from hedgerow.models.base import Predictor
from hedgerow.models.model import Model
from hedgerow.outcomes import kind_of
from hedgerow.run_folder.adaptations import StoredAdaptations
from hedgerow.storage.records import Floats, Integers


@dataclass(frozen=True)
class BySite(Predictor):
    """A predictor of one table's rows. `places` has each row's place among the `predictors`."""

    predictors: Sequence[Predictor]
    places: Integers

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        answers = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for place in np.unique(self.places):
            own = np.flatnonzero(self.places == place)
            for answer, given in zip(answers, self.predictors[place].predict(schema, rows[own]), strict=True):
                answer[own] = given
        return answers


def of_site(stored: StoredAdaptations, name: str) -> tuple[Model, str]:
    """Give the model that `--site` names, and a sentence that says which it is."""
    site, model = stored.model_of(name)
    if model.is_adapted:
        return model, f"That model is adapted to site {site!r}."
    reason = "had no labels" if stored.of(site) else "was its only site"
    return model, f"That is the joint model, since {site!r} {reason}."


def by_site_column(stored: StoredAdaptations, table: Table) -> tuple[Predictor, str]:
    """Give the predictor of a table for which no `--site` is given, and a note on that choice."""
    joint, column = stored.model.predictor, stored.model.settings.site_column
    if column is None or stored.model.is_adapted:
        site = stored.own_site
        return joint, f"That is the joint model. Add --site {argument(site)} for this site's own." if site else ""
    if column not in table:
        return joint, f"The file has no column {column!r}, so every row got the joint model. --site names their site."
    codes, keys = table.keys(column)
    known = {value_key(site): site for site in stored.sites}
    predictors, places = [joint], np.zeros(len(keys) + 1, np.int64)  # the last is for the rows that name no site
    for code, key in enumerate(keys):
        found = stored.of(known[key]) if key in known else None
        if found is not None and any(found.adaptation.effects):
            places[code] = len(predictors)
            predictors.append(AdaptedPredictor(joint, found.adaptation))
    adapted = int(np.count_nonzero(places[codes]))
    others = len(codes) - adapted
    note = f"By {column!r}, {counted(adapted, 'row')} got their site's adapted model, and {others:,} the joint one."
    without = table[column][(codes >= 0) & (places[codes] == 0)].unique()
    if len(without):
        note += f" The folder holds no adapted model for {listing(without)}."
    return BySite(predictors, places[codes]), note
