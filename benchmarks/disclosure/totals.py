"""The rows and features behind each total of `rvfl` and its logistic baseline.

They are caught as each site builds its term, and count only if they add up to the total in the recorded messages.
This is the only module of the audit that knows the methods' internals, and `watched` lists where it reaches into them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.disclosure.wire import Recording, recorded
from hedgerow.data.encoding import input_columns, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange import site
from hedgerow.models.linear.fit import classes
from hedgerow.models.rvfl.backbone import Backbone, sigmoid
from hedgerow.models.rvfl.features import Features, FeatureSubset
from hedgerow.models.rvfl.fit import training as rvfl
from hedgerow.models.rvfl.inputs import InputEncoding
from hedgerow.models.rvfl.likelihood import Working
from hedgerow.models.rvfl.ridge import GramSums
from hedgerow.node import ordinary
from hedgerow.numerics.sums import symmetric
from hedgerow.storage.records import Floats, Integers, Singles

SITE = 2**32  # a row's number is its site's place times this, plus its place in the site's task
# Sums that are no products of features, or that only weight rows and features which another total has.
NOT_MEASURED = {
    *("histograms", "fullest cells", "table sizes", "counts of hashed values", "labels by lot", "counts by fold"),
    *("names that reach the floor", "checkup counts", "checkup votes", "checkup flags", "reading flags"),
    *("label totals", "scores", "importance", "regression step"),
    *("holders of the steps", "losses of the blends", "calibration"),
}


@dataclass(frozen=True, eq=False)
class Total:
    """`values` is (features, rows). A feature has the same key in every total that defines it alike."""

    tag: str
    rows: Integers
    keys: list[Hashable]
    values: Singles


@dataclass
class _Term:
    """Chunks of one total's rows, and `check`, which compares all of them with the total that was recorded."""

    keys: list[Hashable]
    check: Callable[[Floats, Floats, Any], tuple[Floats, Floats]]
    chunks: list[tuple[Integers, Singles, Floats]] = field(default_factory=list)


class Watch:
    """Stands in the functions through which a site's rows pass into its terms."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._terms: dict[tuple[tuple[int, int], int], _Term] = {}
        self._sending = False
        self._chosen = np.empty(0, np.int64)
        self._keys: list[Hashable] = []
        self._read: list[Hashable] = []

    def totals(self, schema: Schema) -> list[Total]:
        """Raises AssertionError if the rows that were caught do not give a recorded total, or if a sum was missed."""
        caught = {self.recording.sums[place].tag for place, _ in self._terms}
        if missed := {each.tag for each in self.recording.sums.values()} - caught - NOT_MEASURED:
            raise AssertionError(f"No rows were caught for {sorted(missed)}. Watch them, or list them as NOT_MEASURED.")
        found = []
        for place, part in list(self._terms):
            term, summed = self._terms.pop((place, part)), self.recording.sums[place]
            rows, values, weights = (np.hstack(each) for each in zip(*term.chunks, strict=True))
            expected, sent = term.check(values, weights, summed.total)
            np.testing.assert_allclose(expected, sent, atol=1e-5 * max(np.abs(sent).max(), 1), err_msg=summed.tag)
            order = np.argsort(rows)
            if len(rows):
                found.append(_with_marks(schema, Total(summed.tag, rows[order], term.keys, values[:, order])))
        return found

    def add(self, part: int, term: _Term, rows: Integers, values: Floats, weights: Floats | None = None) -> None:
        serial, last = self.recording.place
        chunks = self._terms.setdefault(((serial, last + 1), part), term).chunks
        chunks.append(
            (
                self.recording.site * SITE + rows,
                values.astype(np.float32),
                np.ones(len(rows)) if weights is None else weights,
            )
        )

    def evaluated(self, sending: bool, real: Any, payload: Any) -> Any:
        """What a site sums for its own model stays there, even if it does so while it builds a term."""
        before, self._sending = self._sending, sending
        try:
            return real(payload)
        finally:
            self._sending = before

    def chunks(self, real: Any, inputs: InputEncoding, *arguments: Any) -> Iterator[Any]:
        self._keys = [*inputs.names]
        for encoded, self._chosen in real(inputs, *arguments):
            yield encoded, self._chosen

    def features(self, real: Any, features: Features, backbone: Backbone, inputs: Singles) -> Any:
        self._keys = [
            *self._keys[: backbone.link_size],
            *(("code", number) for number in range(backbone.code_size)),
            *(("kernel", number) for number in range(len(backbone.kernel or ()))),
            *(("wave", w.tobytes(), b) for w, b in zip(features.waves.weights, features.waves.biases, strict=True)),
            *(("rule", rule.tobytes()) for rule in (*features.steps, *features.rules)),
        ]
        return real(features, backbone, inputs)

    def read(self, real: Any, design: FeatureSubset, inputs: Singles) -> Any:
        values = real(design, inputs)
        self._read = [self._keys[place] for place in design.read]
        return values

    def over(self, real: Any, chunks: Iterable[tuple[Floats, Working]]) -> Any:
        def watched() -> Iterator[tuple[Floats, Working]]:
            for values, working in chunks:
                # The landmarks' covariance has no responses, and reads the inputs themselves.
                keys = self._read if len(working.responses) else self._keys
                self.add(0, _Term(keys, _check_gram), self._chosen, values, working.weights)
                yield values, working

        return real(watched() if self._sending else chunks)

    def products(self, real: Any, rows: Any, inputs: InputEncoding, backbone: Backbone, random: Any) -> Any:
        def check(values: Floats, _: Floats, total: Any) -> tuple[Floats, Floats]:
            return values[-len(random) :].astype(float) @ values[: -len(random)].T, total[1]

        if self._sending and not backbone.encoders:
            link = backbone.link(inputs.encode(rows))
            keys = [*inputs.names, *(("hidden", number) for number in range(len(random)))]
            self.add(0, _Term(keys, check), np.arange(len(rows)), np.vstack([link, sigmoid(random(link))]))
        return real(rows, inputs, backbone, random)

    def logistic(self, real: Any, task: Any, trainings: list[Any]) -> Any:
        """Its first sum has the Gram matrix and each fold's class sums. The later ones weight the same rows."""
        if self._is_start():
            names, numeric = input_names(task.schema), len(task.schema.numeric)
            keys = [*(("standardised", name) for name in names[:numeric]), *names[numeric:]]
            every = _Term(keys, lambda values, weights, total: _check_triangle(values, weights, total[0]))
            self.add(0, every, np.arange(len(task.rows)), standardise(task.schema, task.rows).T)
            for fit, training in enumerate(trainings):
                rows = np.flatnonzero(training & task.known[:, 0])
                term = _Term(keys, lambda v, _, total, fit=fit: (v.sum(1, float), total[1][fit][0].sum(axis=1)[:-1]))
                self.add(1 + fit, term, rows, standardise(task.schema, task.for_fit(fit).rows[rows]).T)
        return real(task, trainings)

    def _is_start(self) -> bool:
        starts = (place for place, each in self.recording.sums.items() if each.tag == "logistic regression start")
        return self._sending and all(serial == self.recording.place[0] for serial, _ in starts)


@contextmanager
def watched() -> Iterator[Watch]:
    """Record the runs within, with the rows behind their totals."""

    def standing_in(real: Any, stand_in: Any) -> Any:
        return lambda *arguments: stand_in(real, *arguments)

    with recorded() as recording, ExitStack() as stack:
        watch = Watch(recording)
        for owner, name, stand_in in (
            (ordinary, "evaluated", partial(watch.evaluated, True)),
            (site, "evaluated", partial(watch.evaluated, False)),
            (InputEncoding, "chunks", watch.chunks),
            (Features, "__call__", watch.features),
            (FeatureSubset, "__call__", watch.read),
            (GramSums, "over", watch.over),
            (rvfl, "_products", watch.products),
            (classes, "_chunks", watch.logistic),
        ):
            stack.enter_context(patch.object(owner, name, standing_in(getattr(owner, name), stand_in)))
        yield watch


def _check_gram(values: Floats, weights: Floats, total: Any) -> tuple[Floats, Floats]:
    sums = total[0] if isinstance(total, tuple) else getattr(total, "sums", total)
    return _check_triangle(values, weights, sums.triangle)


def _check_triangle(values: Floats, weights: Floats, triangle: Floats) -> tuple[Floats, Floats]:
    """One product with a random vector tests the whole matrix."""
    gram = symmetric(triangle)
    probe = np.random.default_rng(0).normal(size=len(gram))
    scores = weights * (np.einsum("f,fr->r", probe[:-1], values) + probe[-1])
    return np.append(np.einsum("fr,r->f", values, scores), scores.sum()), gram @ probe


def _with_marks(schema: Schema, total: Total) -> Total:
    """Indicators as 0 or 1, however the method scales them, and each column's remainder: the intercept less these."""
    names, numeric = input_names(schema), len(schema.numeric)
    places, columns = {key: place for place, key in enumerate(total.keys)}, defaultdict(list)
    for name, column in zip(names[numeric:], input_columns(schema)[numeric:], strict=True):
        if name in places:
            total.values[places[name]] = total.values[places[name]] > 0
            columns[column].append(places[name])
    categorical = [column.name for column in schema.categorical if column.name in columns]
    remainders = [1 - total.values[columns[name]].sum(axis=0, keepdims=True) for name in categorical]
    keys = [*total.keys, *(("remainder", name) for name in categorical)]
    return Total(total.tag, total.rows, keys, np.vstack([total.values, *remainders]))
