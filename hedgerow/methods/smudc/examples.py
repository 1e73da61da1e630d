"""The rows that one fit learns from at one site."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.encoding import CHUNK_ROWS
from hedgerow.methods.site import Site
from hedgerow.methods.smudc.quantising import local_readings
from hedgerow.methods.task import UNLABELLED, Task
from hedgerow.models.smudc.features import FeatureMap, Features
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.records import AnyArray, Booleans, Integers


@dataclass(frozen=True)
class Batch:
    """Some rows' features, labels and one-vs-one signs. `place` counts among the rows that the fit reads."""

    place: slice | Integers
    features: Features
    labels: Integers
    signs: NDArray[np.int8]
    groups: AnyArray | None


class Examples:
    """The labelled rows, or under `preset=paper` all rows, with the labels that `training` allows."""

    def __init__(self, site: Site, task: Task, feature_map: FeatureMap, training: Booleans) -> None:
        self._site, self._task, self._map, self._training = site, task, feature_map, training
        self.pairs = Pairs.of(task.schema)
        self.width = feature_map.basis.shape[1]

    @cached_property
    def _read(self) -> Booleans:
        read: Booleans = (self._task.labels != UNLABELLED).any(axis=1) | self._map.beliefs.published
        return read

    @cached_property
    def labels(self) -> Integers:
        """The labels of the rows that the fit reads."""
        return np.where(self._training[:, None], self._task.labels, UNLABELLED)[self._read]

    def batches(self) -> Iterator[Batch]:
        """At least one batch. A group is never split."""
        means, variances = self._site.cached("smudc features", self._features)
        groups = None if self._task.groups is None else self._task.groups[self._read]
        for place in _places(len(means), groups):
            spread = None if variances is None else variances[place].astype(np.float64)
            features, labels = Features(means[place].astype(np.float64), spread), self.labels[place]
            yield Batch(place, features, labels, self.pairs.encode(labels), None if groups is None else groups[place])

    def _features(self) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
        """Held in single precision for all the fits. Sums over them are in double precision."""
        means = np.empty((self._read.sum(), self.width), np.float32)
        variances, start = None, 0
        for place, readings in local_readings(self._site, self._task, self._map.beliefs):
            features = self._map.features(readings[self._read[place]])
            own = slice(start, start := start + len(features.means))
            means[own] = features.means
            if features.variances is not None:
                variances = np.zeros_like(means) if variances is None else variances
                variances[own] = features.variances
        return means, variances


def _places(rows: int, groups: AnyArray | None) -> list[slice] | list[Integers]:
    if groups is None or rows <= CHUNK_ROWS:
        return [slice(start, start + CHUNK_ROWS) for start in range(0, max(rows, 1), CHUNK_ROWS)]
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    return np.split(order, np.unique(np.searchsorted(ordered, ordered[CHUNK_ROWS::CHUNK_ROWS])))
