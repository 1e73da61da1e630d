"""A joint model adapted to one site. The adaptation is fitted there, in no round, and is never sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import Rows, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predict, Predictor
from hedgerow.numerics.components import Components
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import Network
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

MOST_SLOPES = 512
FEWEST_ROWS, MOST_CELLS = 2000, 2_000_000

Effects = Callable[[Floats, Floats], Floats]


@record(stored="Adaptation")
class Adaptation:
    """Each target's effects, as its kind of outcome fits them, or None where it has no label or only one class."""

    effects: tuple[Effects | None, ...]

    @classmethod
    def fitted(cls, task: Task, joint: Predict, training: Booleans | bool = True) -> "Adaptation":
        """From the labels of the `training` rows. Of very many, it reads an even sample."""
        lessons = Lessons.of(task, training)
        nulls = [kind_of(task.schema).null_model(target.counts) for target in task.schema.targets]
        return lessons.fit(joint(lessons.rows) if len(lessons.rows) else [], nulls)

    def predict(self, schema: Schema, joint: Predict, rows: Rows) -> list[Floats]:
        answers = [np.array(values, np.float64) for values in joint(rows)]
        for place, chunk in rows.chunks() if any(self.effects) else ():
            corrected = self.correct([values[place] for values in answers], inputs_of(schema, chunk))
            for values, new in zip(answers, corrected, strict=True):
                values[place] = new
        return answers

    def correct(self, answers: Sequence[Floats], inputs: Floats) -> list[Floats]:
        """Each target's values, from the joint model's and from `inputs_of` the same rows."""
        pairs = zip(self.effects, answers, strict=True)
        return [values if effects is None else effects(values, inputs) for effects, values in pairs]


@dataclass(frozen=True)
class _Lesson:
    """One target's labels, with their `places` among the rows that are read."""

    places: Integers
    inputs: Components
    truth: AnyArray
    group_size: float


@dataclass(frozen=True)
class Lessons:
    """The labelled rows that an adaptation reads. Several models can be adapted to them at little further cost."""

    schema: Schema
    rows: Rows
    inputs: Floats
    by_target: list[_Lesson | None]

    @classmethod
    def of(cls, task: Task, training: Booleans | bool) -> "Lessons":
        schema, kind = task.schema, kind_of(task.schema)
        # A target that has only one class leaves nothing to adapt.
        varies = [not kind.has_levels or len(kind.levels(target)) > 1 for target in schema.targets]
        samples = [np.flatnonzero(known & training) for known in (task.known & np.array(varies, bool)).T]
        if max(map(len, samples), default=0) > FEWEST_ROWS:
            widest = max(kind.blank(target, 1).size for target in schema.targets)
            most = max(MOST_CELLS // (min(len(input_names(schema)), MOST_SLOPES) + 30 * widest + 1), FEWEST_ROWS)
            samples = [np.sort(rows[np.argsort(task.hashes[rows], kind="stable")[:most]]) for rows in samples]
        read = np.unique(np.concatenate([np.zeros(0, np.int64), *samples]))
        every = Components(inputs_of(schema, rows := task.rows[read]))

        def lesson(place: int, sample: Integers) -> _Lesson:
            places = np.searchsorted(read, sample)
            units = len(sample) if task.groups is None else len(np.unique(task.groups[sample]))
            inputs = every if len(sample) == len(read) else Components(every.inputs[places])
            return _Lesson(places, inputs, task.labels[sample, place], len(sample) / units)

        return cls(schema, rows, every.inputs, [lesson(*each) if len(each[1]) else None for each in enumerate(samples)])

    def fit(self, answers: Sequence[Floats], nulls: Sequence[Floats] = ()) -> Adaptation:
        """Adapt a model that gives these values, for each target, on `rows`. A joint one has the network's `nulls`."""
        kind = kind_of(self.schema)

        def effects(place: int, each: _Lesson | None) -> Effects | None:
            if each is None:
                return None
            lesson = answers[place][each.places], each.inputs, each.truth, each.group_size
            share = min(len(each.truth) / max(self.schema.targets[place].labelled, 1), 1)
            return kind.adapt_within(Network(nulls[place], share), *lesson) if nulls else kind.adapt(*lesson)

        return Adaptation(tuple(effects(place, each) for place, each in enumerate(self.by_target)))


@record(stored="AdaptedPredictor")
class AdaptedPredictor(Predictor):
    """The joint predictor, followed by one site's adaptation."""

    joint: Predictor
    adaptation: Adaptation

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return self.adaptation.predict(schema, lambda rows: self.joint.predict(schema, rows), rows)

    def describe(self) -> str:
        return f"{self.joint.describe()} It was then adapted to one site's labels."


def inputs_of(schema: Schema, rows: Rows) -> Floats:
    """What a site's slopes multiply. A very wide table gets none, since few sites could estimate them."""
    return standardise(schema, rows) if len(input_names(schema)) <= MOST_SLOPES else np.empty((len(rows), 0))
