"""One target's rows at one site, and the sums over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.backbone import MOST_FEATURE
from hedgerow.models.rvfl.features import FeatureSubset
from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.models.rvfl.likelihood import Working
from hedgerow.models.rvfl.plan import Plan
from hedgerow.models.rvfl.ridge import GramSums, Leverage, RidgePath, left_out_scores
from hedgerow.numerics.leave_out import whole_groups
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Singles

Linearise = Callable[[Singles, AnyArray], Working]  # from encoded inputs and their labels


@dataclass(frozen=True)
class TargetFit:
    """One fit of one target at one site. It gives the site's terms of that fit's sums.

    Attributes
    ----------
    site
        This site's end of the network.
    task
        Its rows and labels, as this fit reads them.
    inputs
        How rows are encoded.
    plan
        The target's place and budget.
    training
        The rows whose labels this fit may read.
    draws
        The run's random numbers.
    """

    site: Site
    task: Task
    inputs: InputEncoding
    plan: Plan
    training: Booleans
    draws: Draws

    @cached_property
    def family(self) -> GuardedFamily:
        """The target's, at the level of the null model."""
        schema = self.task.schema
        return kind_of(schema).guarded(schema.targets[self.plan.target])

    @property
    def outcome(self) -> str:
        """The name of the target's kind."""
        return self.task.schema.targets[self.plan.target].kind

    @property
    def has_classes(self) -> bool:
        """Whether the target is classes."""
        return kind_of(self.task.schema).has_levels

    def moments(self, tag: str) -> Release:
        """Declares a sum of products of features. Weights, sampling and folds only lower it from its bound."""
        return Release(tag, "moments", bound=self.task.schema.rows * MOST_FEATURE**2 * self.family.most_weight)

    def labelled(self) -> Booleans:
        """The rows that have a label to learn from."""
        return np.asarray(self.training & self.task.known[:, self.plan.target])

    def sampled(self) -> Booleans:
        """The plan's share of those rows, which the search reads."""
        return self._sample(self.labelled())

    def counted(self, sampled: bool) -> tuple[Booleans, Booleans]:
        """The rows among which a feature is held to the floor: those that the fit trains on, and the others."""
        rows = self.task.known[:, self.plan.target]
        rows = self._sample(rows) if sampled else rows
        return rows & self.training, rows & ~self.training

    def one_of_each_group(self, rows: Booleans) -> Booleans:
        """Of these rows, the one with the least hash in each group."""
        order = np.flatnonzero(rows)[np.argsort(self.task.row_hashes[rows], kind="stable")]
        return np.isin(np.arange(len(rows)), order[np.unique(self.task.hashes[order], return_index=True)[1]])

    def _sample(self, rows: Booleans) -> Booleans:
        """Takes the plan's share of these rows. They are chosen by their values, so the split does not matter."""
        if self.plan.sample >= 1:
            return rows
        return np.asarray(rows & (self.task.row_hashes < self.plan.sample * 2.0**64))

    def count_groups(self, rows: Booleans) -> int:
        """How many independent observations these rows are."""
        return int(rows.sum()) if self.task.groups is None else len(np.unique(self.task.groups[rows]))

    def chunks(self, rows: Booleans) -> Iterator[tuple[Singles, AnyArray]]:
        """Encoded inputs, with their labels."""
        for inputs, chosen in self.inputs.chunks(self.task.rows, np.flatnonzero(rows)):
            yield inputs, self.task.labels[chosen, self.plan.target]

    def sums(self, design: FeatureSubset, linearise: Linearise, rows: Booleans) -> GramSums:
        """This site's term of the moments."""
        return GramSums.over((design(inputs), linearise(inputs, labels)) for inputs, labels in self.chunks(rows))

    def unseen_scores(
        self, design: FeatureSubset, linearise: Linearise, path: RidgePath, leverages: list[Leverage]
    ) -> Iterator[tuple[Floats, AnyArray, Singles]]:
        """Chunks of (solutions, outputs, rows) scores, each as if fitted without the row's group.

        The labels and the inputs come with them. Where the search read a sample, these are as many other rows.
        """
        task = self.task
        rows = np.flatnonzero(self.labelled() & (task.hashes >= (1 - self.plan.sample) * 2.0**64))
        for batch in whole_groups(
            len(rows), None if task.groups is None else task.groups[rows], self.inputs.chunk_rows
        ):
            chosen = rows[batch]
            inputs, labels = self.inputs.encode(task.rows[chosen]), task.labels[chosen, self.plan.target]
            groups = None if task.groups is None else task.groups[chosen]
            yield left_out_scores(path, leverages, design(inputs), linearise(inputs, labels), groups), labels, inputs
