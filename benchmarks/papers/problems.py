"""Training and test rows under one schema, and a quick way to fit a method on them across a graph of sites.

A sweep makes millions of small exchanges, and Flower's messages would take nearly all of its time. Here each site is a
thread that runs the method's own `fit`, and an exchange hands the sites' arrays straight to the strategy. A test
holds the result equal to that of `hedgerow.train`.
"""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.coordinator.topology import graph_of
from hedgerow.data.splits import deal
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site, evaluated
from hedgerow.models.base import Predictor, learner_of
from hedgerow.outcomes.task import Task, task_of
from hedgerow.settings import Settings, resolve
from hedgerow.storage.records import AnyArray, Booleans, Floats, join, split
from hedgerow.strategies import Consensus, Mix


@dataclass(frozen=True)
class Problem:
    """`config` holds the keys that say how to read the rows, with the method and its preset."""

    config: dict[str, Any]
    training: Task
    test: Task

    @staticmethod
    def of(training: pd.DataFrame, test: pd.DataFrame, config: Mapping[str, Any]) -> "Problem":
        """The schema is agreed from the training rows alone. A test row of a class that they lack counts as wrong."""
        config = {"preset": "paper", "perturb": False, "folds": 0, "baselines": False, **config}
        schema, settings = run_job([training], config | {"job": "check"}).schema, resolve(config)
        text = [column.name for column in (*schema.categorical, *schema.targets)]
        tasks = []
        for frame in (training, test):
            known = {t.name: frame[t.name].where(frame[t.name].astype(str).isin(t.classes)) for t in schema.targets}
            tasks.append(task_of(schema, load_table(frame.assign(**known), settings, text)))
        return Problem(config, *tasks)

    def settings(self, keys: Mapping[str, Any]) -> Any:
        return resolve(self.config | dict(keys))

    def dealt(self, sites: int, how: str = "iid") -> list[Task]:
        whole = self.training
        parts = deal(whole.labels[:, 0], sites, how, 0)
        return [Task(whole.schema, whole.rows[own], whole.labels[own], seed=whole.seed) for own in parts]

    def right(self, predictor: Predictor) -> Booleans:
        """Which of the test rows' labels it predicts, as (rows, targets)."""
        found = predictor.predict(self.test.schema, self.test.rows)
        return np.asarray(np.column_stack([each.argmax(axis=1) for each in found]) == self.test.labels)


class Network:
    """The sites of one fit. `on_mix` is shown every site's values after each hop of diffusion."""

    def __init__(self, settings: Settings, on_mix: Callable[[Floats], None] = lambda values: None) -> None:
        self.settings, self.on_mix, self.size = settings, on_mix, settings.sites or 1
        graph = graph_of(settings, [f"site-{number}" for number in range(self.size)])
        self.consensus = Consensus(
            graph, chebyshev=settings.sum == "chebyshev", tolerance=settings.sum_tolerance, max_hops=settings.max_hops
        )
        self._strategies = {"mix": Mix(graph)} | ({} if settings.sum == "tree" else {"consensus": self.consensus})
        self.consensus_sums = 0
        self._sent: list[list[AnyArray]] = [[]] * self.size
        self._barrier = threading.Barrier(self.size, self._combine)

    def fit(self, tasks: list[Task]) -> Predictor:
        """The model that the first site ends with."""
        learner = learner_of(self.settings.method)

        def at_site(index: int) -> Predictor | None:
            site, task = _Member(f"site-{index}", index, self.size, memo={"network": self}), tasks[index]
            if self.settings.perturb:  # as at deployed sites, each of which has a secret of its own
                site.perturbation = Perturbation(f"seed {self.settings.seed}, site {index}".encode())
            try:
                return learner.fit(site, task, self.settings, [np.ones(len(task.rows), bool)])[0]
            except threading.BrokenBarrierError:  # the site that broke it raises the cause
                return None
            except BaseException:
                self._barrier.abort()
                raise

        with ThreadPoolExecutor(self.size) as pool:
            first, *_ = pool.map(at_site, range(self.size))
        assert first is not None
        return first

    def exchange(self, index: int, route: str, payload: Any) -> Any:
        skeleton, self._sent[index] = split(payload, numbers_too=True)
        self._route = route
        self._barrier.wait()
        return join(skeleton, [np.asarray(each[index]) for each in self._answers])

    def _combine(self) -> None:
        self._answers = [self._answer(np.stack(arrays)) for arrays in zip(*self._sent, strict=True)]

    def _answer(self, values: AnyArray) -> AnyArray:
        if (strategy := self._strategies.get(self._route)) is None:
            return np.stack([values.sum(axis=0)] * self.size)
        for node, own in enumerate(values):
            strategy.take(node, own.ravel())
        results = np.reshape(strategy.results(), values.shape)
        if strategy is self.consensus:
            self.consensus_sums += 1
        else:
            self.on_mix(results)
        return results


class _Member(Site):
    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        term = evaluated(payload)
        if self.perturbation and release.per_row:
            term = self.perturbation.share(release, term, "", self.index, self.count)
        return self.memo["network"].exchange(self.index, route, term)
