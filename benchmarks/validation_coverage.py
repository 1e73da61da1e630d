"""How often the 95% intervals cover the truth, on simulated predictions whose true scores are known."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema, Target
from hedgerow.data.table import load_table
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.baselines import null_predictions
from hedgerow.jobs.validation.scored_rows import ScoredRows, take_census
from hedgerow.jobs.validation.scoring import JOINT, PerturbedSite, score
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.outcomes.task import Task
from hedgerow.report.metrics import sheet_metrics
from hedgerow.settings import Settings, resolve

POPULATION = 400_000


@dataclass(frozen=True)
class Scenario:
    """Two imperfect models of one outcome. The rows of a group share it, and most of their readings.

    `kind` is the kind of outcome, and `prior` has the shares of its classes. With `trust` under 1 the models find more
    signal in the readings than they hold, and under 0 they have it backwards.
    """

    name: str
    groups: int
    prior: tuple[float, ...] = (0.5, 0.5)
    signal: float = 1.0
    group_size: int = 1
    kind: str = "classes"
    trust: float = 1.0

    def sample(self, groups: int, seed: int) -> tuple[Task, np.ndarray, np.ndarray]:
        """Draw the rows, with what the model and its rival predict for them."""
        if self.kind != "classes":
            return self._sample_of_another_kind(groups, seed)
        generator, classes = np.random.default_rng(seed), len(self.prior)
        labels = generator.choice(classes, groups, p=self.prior)
        readings = generator.normal(size=(groups, classes)) + self.trust * self.signal * np.eye(classes)[labels]
        labels, readings = labels.repeat(self.group_size), readings.repeat(self.group_size, axis=0)
        model, rival = (
            softmax(np.log(self.prior) + self.signal * (readings + generator.normal(0, noise, readings.shape)), axis=1)
            for noise in (0.2, 0.7)
        )
        target = Target("y", tuple(map(str, range(classes))), (1000 * np.array(self.prior)).astype(int), classes - 1)
        hashes = generator.integers(2**63, size=groups, dtype=np.uint64).repeat(self.group_size)
        schema, rows = Schema((), (), (target,), len(labels), {}), Rows(readings, np.empty((len(labels), 0), np.int32))
        return Task(schema, rows, labels[:, None], hashes if self.group_size > 1 else None, seed), model, rival

    def _sample_of_another_kind(self, rows: int, seed: int) -> tuple[Task, np.ndarray, np.ndarray]:
        generator, kind, target = np.random.default_rng(seed), KINDS[self.kind], _target_of(self)
        readings, columns = self.outcomes(rows, generator)
        scores = (self.signal * (readings + generator.normal(0, noise, rows)) for noise in (0.1, 0.7))
        if self.kind == "survival":
            labels = target.labels(columns["y"], columns["died"])
            model, rival = (np.exp(each)[:, None] * kind.null_model(target.counts) for each in scores)
        else:
            labels = target.to_labels(columns["y"])
            means = [each if self.kind == "number" else 3 * np.exp(each) for each in scores]
            arms = [1.645 * (np.ones(rows) if self.kind == "number" else np.sqrt(each)) for each in means]
            model, rival = (
                target.to_labels(np.c_[mean, mean - arm, mean + arm]) for mean, arm in zip(means, arms, strict=True)
            )
        schema, features = Schema((), (), (target,), rows, {}), Rows(readings[:, None], np.empty((rows, 0), np.int32))
        return Task(schema, features, labels[:, None], None, seed), model, rival

    def outcomes(self, rows: int, generator: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Draw a reading for each row, and the columns of a number, a count or a follow-up that depends on it."""
        readings = generator.normal(size=rows)
        scores = self.trust * self.signal * readings
        if self.kind == "survival":
            ends, lost = 300 * generator.exponential(size=rows) / np.exp(scores), generator.uniform(100, 900, rows)
            return readings, {"y": np.minimum(ends, lost), "died": 1.0 * (ends <= lost)}
        drawn = scores + generator.normal(size=rows) if self.kind == "number" else generator.poisson(3 * np.exp(scores))
        return readings, {"y": 1.0 * drawn}

    def draw(self, groups: int, seed: int, perturb: bool = True) -> dict[str, Any]:
        """What the product's own scoring says about a fresh sample: each score, with its interval."""
        metrics = self.metrics(groups, seed, perturb)
        scores, differences = metrics["scores"]["y"], metrics["baselines"]["y"]["rival"]["differences"]
        found = {name: (scores[name], interval) for name, interval in scores["intervals"].items()}
        return found | {f"{name} difference": (each["value"], each["interval"]) for name, each in differences.items()}

    def metrics(self, groups: int, seed: int, perturb: bool = True) -> dict[str, Any]:
        """The scores of the model, its rival and the null model, as metrics.json has them."""
        task, model, rival = self.sample(groups, seed)
        site = PerturbedSite("simulated", perturbation=Perturbation(str(seed).encode())) if perturb else Site.alone("")
        settings, rows = Settings(min_category_count=3 if perturb else 1), np.arange(len(model))
        scored = ScoredRows.of(task, settings, rows, take_census(site, task, settings, rows))
        answers = {JOINT: [model[scored.rows]], "rival": [rival[scored.rows]]}
        kind = kind_of(task.schema)
        answers[kind.null_name] = null_predictions([kind.null_model(task.schema.targets[0].counts)], scored.rows)
        return sheet_metrics(score(site, replace(scored, answers=answers), len(rows), True, may_be_exact=True))

    def coverage(self, repeats: int, population: int = POPULATION, perturb: bool = True) -> dict[str, float]:
        """For each score, the share of its intervals that hold the score of a very large sample."""
        truth, hits = self.draw(population, seed=repeats, perturb=False), defaultdict(list)
        for seed in range(repeats):
            for name, (_, interval) in self.draw(self.groups, seed, perturb).items():
                if interval is not None:
                    hits[name].append(interval[0] <= truth[name][0] <= interval[1])
        return {name: float(np.mean(each)) for name, each in hits.items()}

    def auc_errors(self, repeats: int) -> np.ndarray:
        """For each sample, the published AUC minus scikit-learn's on the pooled predictions."""
        errors = []
        for seed in range(repeats):
            task, model, _ = self.sample(self.groups, seed)
            pooled = roc_auc_score(task.labels[:, 0], model[:, 1] if len(self.prior) == 2 else model, multi_class="ovr")
            errors.append(self.draw(self.groups, seed)["auc"][0] - pooled)
        return np.array(errors)


@cache
def _target_of(scenario: Scenario) -> Any:
    """The target that a network of 1,000 such rows agrees."""
    keys = {"event": "died"} if scenario.kind == "survival" else {"outcome": scenario.kind}
    frame = pd.DataFrame(scenario.outcomes(1000, np.random.default_rng(0))[1])
    table = load_table(frame, resolve({"target": "y"} | keys))
    return KINDS[scenario.kind].agree(Site.alone(""), table, ["y"], [])[0]


SCENARIOS = (
    Scenario("1,000 rows", 1000),
    Scenario("100 rows", 100),
    Scenario("20 rows", 20),
    Scenario("20 rows, backwards", 20, signal=2, trust=-1),
    Scenario("strong model", 300, signal=2.2),
    Scenario("8 events", 120, (0.933, 0.067)),
    Scenario("4 classes, 60 rows", 60, (0.4, 0.3, 0.2, 0.1), 1.3),
    Scenario("200 groups of 3", 200, group_size=3),
    *(
        Scenario(f"{kind}, {rows} rows", rows, signal=signal, kind=kind)
        for kind, signal in (("number", 2), ("count", 0.6), ("survival", 0.8))
        for rows in (20, 100, 1000)
    ),
)
AUC_SCENARIOS = (
    Scenario("2,000 rows", 2000),
    Scenario("500 rows", 500),
    Scenario("500 rows, weak model", 500, signal=0.05),
    Scenario("500 rows, strong model", 500, signal=2.2),
    Scenario("500 rows, 4 classes", 500, (0.4, 0.3, 0.2, 0.1), 1.3),
    Scenario("600 rows, 78 events", 600, (0.87, 0.13), 0.5),
    Scenario("600 rows, 30 events", 600, (0.95, 0.05)),
    Scenario("600 rows, model too sure", 600, signal=2, trust=0.2),
    Scenario("300 rows", 300),
    Scenario("60 rows", 60),
)
