"""A joint model adapted to one site. The adaptation is fitted there, in no round, and is never sent."""

from collections.abc import Callable

import numpy as np

from hedgerow.data.encoding import Rows, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predict, Predictor
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, record

MOST_SLOPES = 512
FEWEST_ROWS, MOST_CELLS = 2000, 2_000_000

Effects = Callable[[Floats, Floats], Floats]


@record(stored="Adaptation")
class Adaptation:
    """Each target's effects, as its kind of outcome fits them, or None where the site has no label."""

    effects: tuple[Effects | None, ...]

    @classmethod
    def fitted(cls, task: Task, joint: Predict, training: Booleans | bool = True) -> "Adaptation":
        """From the labels of the `training` rows. Of very many, it reads an even sample."""
        schema, kind = task.schema, kind_of(task.schema)
        widest = max((kind.blank(target, 1).size for target in schema.targets), default=0)
        most = max(MOST_CELLS // (min(len(input_names(schema)), MOST_SLOPES) + 30 * widest + 1), FEWEST_ROWS)
        labelled = [np.flatnonzero(known & training) for known in task.known.T]
        samples = [rows[np.argsort(task.hashes[rows], kind="stable")[:most]] for rows in labelled]
        if not any(map(len, samples)):
            return cls((None,) * len(samples))
        read = np.unique(np.concatenate(samples))
        rows, effects = task.rows[read], []
        inputs = _inputs(schema, rows)
        for place, (sample, values) in enumerate(zip(samples, joint(rows), strict=True)):
            at, labels = np.searchsorted(read, sample), task.labels[sample, place]
            units = len(sample) if task.groups is None else len(np.unique(task.groups[sample]))
            effects.append(kind.adapt(values[at], inputs[at], labels, len(sample) / units) if units else None)
        return cls(tuple(effects))

    def predict(self, schema: Schema, joint: Predict, rows: Rows) -> list[Floats]:
        answers = [np.array(values, np.float64) for values in joint(rows)]
        for place, chunk in rows.chunks() if any(self.effects) else ():
            inputs = _inputs(schema, chunk)
            for effects, values in zip(self.effects, answers, strict=True):
                if effects is not None:
                    values[place] = effects(values[place], inputs)
        return answers


@record(stored="AdaptedPredictor")
class AdaptedPredictor(Predictor):
    """The joint predictor, followed by one site's adaptation."""

    joint: Predictor
    adaptation: Adaptation

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return self.adaptation.predict(schema, lambda rows: self.joint.predict(schema, rows), rows)

    def describe(self) -> str:
        return f"{self.joint.describe()} It was then adapted to one site's labels."


def _inputs(schema: Schema, rows: Rows) -> Floats:
    """A very wide table gets no slopes, which few sites could estimate."""
    return standardise(schema, rows) if len(input_names(schema)) <= MOST_SLOPES else np.empty((len(rows), 0))
