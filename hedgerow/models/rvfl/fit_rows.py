"""One head's rows at one site, and the sums over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.inputs import Draws, Inputs
from hedgerow.models.rvfl.plan import Plan
from hedgerow.models.rvfl.ridge import Sums
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers, Singles


@dataclass(frozen=True)
class Problem:
    """`training` marks the rows whose labels this fit may read."""

    site: Site
    task: Task
    inputs: Inputs
    plan: Plan
    training: Booleans
    draws: Draws

    def moments(self, tag: str) -> Release:
        """Declare a sum of products of features. Sampling and folds only lower it from its bound."""
        return Release(tag, "moments", bound=self.task.schema.rows * MOST_FEATURE**2)

    def labelled(self) -> Booleans:
        """The rows that have a label to learn from."""
        return np.asarray(self.training & (self.task.labels[:, self.plan.targets] != UNLABELLED).any(axis=1))

    def sampled(self) -> Booleans:
        """The plan's share of those rows."""
        return self._sample(self.labelled(), self.plan.sample)

    def counted(self) -> tuple[Booleans, Booleans]:
        """The sampled rows by which a feature's holders are counted: those that the fit trains on, and the others."""
        rows = self._sample(np.asarray(self.task.known[:, self.plan.targets].any(axis=1)), self.plan.sample)
        return rows & self.training, rows & ~self.training

    def one_of_each_group(self, rows: Booleans) -> Booleans:
        """Of these rows, the one with the least hash in each group."""
        order = np.flatnonzero(rows)[np.argsort(self.task.row_hashes[rows], kind="stable")]
        return np.isin(np.arange(len(rows)), order[np.unique(self.task.hashes[order], return_index=True)[1]])

    def unlabelled(self) -> Booleans:
        """The plan's share of the training rows that have no label for this head."""
        return self._sample(self.training & ~self.labelled(), self.plan.unlabelled_sample)

    def _sample(self, rows: Booleans, share: float) -> Booleans:
        """Chosen by their values, so that the split does not matter."""
        if share >= 1:
            return rows
        return np.asarray(rows & (self.task.row_hashes < share * 2.0**64))

    def count_groups(self, rows: Booleans) -> int:
        """How many independent observations these rows are."""
        return int(rows.sum()) if self.task.groups is None else len(np.unique(self.task.groups[rows]))

    def chunks(self, rows: Booleans) -> Iterator[tuple[Singles, Integers]]:
        """Encoded inputs, with their (rows, targets) labels."""
        for inputs, chosen in self.inputs.chunks(self.task.rows, np.flatnonzero(rows)):
            yield inputs, self.task.labels[chosen][:, self.plan.targets]

    def one_hot(self, labels: Integers) -> Floats:
        """The targets' classes side by side. A missing label is all zeros."""
        blocks = [own[:, None] == np.arange(count) for own, count in zip(labels.T, self.plan.classes, strict=True)]
        return np.hstack(blocks, dtype=np.float64)

    def wanted(self, labels: Integers, fill: Floats) -> Floats:
        """What the scores are fitted to: the one-hot labels, and `fill` where a label is missing."""
        return np.where(np.repeat(labels == UNLABELLED, self.plan.classes, axis=1), fill, self.one_hot(labels))

    def count_classes(self) -> Floats:
        """This site's training labels of each class."""
        labels = self.task.labels[self.training][:, self.plan.targets]
        counts = [np.bincount(own[own >= 0], minlength=n) for own, n in zip(labels.T, self.plan.classes, strict=True)]
        return np.concatenate(counts, dtype=np.float64)

    def sums(self, backbone: Backbone, features: Features, rows: Booleans, hidden: Sequence[int] = ()) -> Sums:
        """This site's term of the moments. The `hidden` features count as zero."""

        def shown(inputs: Singles) -> Floats:
            values = features(backbone, inputs)
            values[list(hidden)] = 0
            return values

        chunks = ((shown(inputs), self.one_hot(labels)) for inputs, labels in self.chunks(rows))
        return Sums.over(chunks, len(features.kinds(backbone)), sum(self.plan.classes))
