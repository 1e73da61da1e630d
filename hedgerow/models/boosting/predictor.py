"""Fitted boosted trees."""

from hedgerow.data.encoding import Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.outcomes import kind_of
from hedgerow.regression.intervals import Intervals, Readout
from hedgerow.storage.records import Floats, record
from hedgerow.trees.forest import Forest


@record(stored="BoostingPredictor")
class BoostingPredictor(Predictor):
    """Boosted trees for each target.

    Attributes
    ----------
    forests
        Each target's trees.
    intervals
        Each target's prediction intervals, if it is a number or a count.
    """

    forests: tuple[Forest, ...]
    intervals: tuple[Intervals | None, ...]

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        found = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for place, chunk in rows.chunks():
            inputs = standardise(schema, chunk).T if any(self.intervals) else chunk.numbers.T
            for values, forest, intervals in zip(found, self.forests, self.intervals, strict=True):
                values[place] = Readout(forest.guard, intervals)(schema, inputs, forest.scores(schema, chunk))
        return found

    def describe(self) -> str:
        trees, leaves = (sum(each) for each in zip(*(forest.size for forest in self.forests), strict=True))
        if not leaves:
            return "The method was gradient-boosted trees. None helped, so the model predicts the same for every row."
        return (
            f"The model was {trees:,} gradient-boosted trees with {leaves:,} leaves, grown side by side in "
            f"{max(forest.rounds for forest in self.forests)} rounds from sums over the sites. Rows that the trees "
            "did not learn from decided when to stop."
        )
