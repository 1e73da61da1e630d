"""How often the 95% intervals cover the truth, on simulated predictions whose true scores are known."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema, Target
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.scored_rows import ScoredRows, take_census
from hedgerow.jobs.validation.scoring import JOINT, PerturbedSite, score
from hedgerow.outcomes.task import Task
from hedgerow.report.metrics import sheet_metrics
from hedgerow.settings import Settings

POPULATION = 400_000


@dataclass(frozen=True)
class Scenario:
    """Two imperfect models of one outcome. The rows of a group share it, and most of their readings."""

    name: str
    groups: int
    prior: tuple[float, ...] = (0.5, 0.5)
    signal: float = 1.0
    group_size: int = 1

    def sample(self, groups: int, seed: int) -> tuple[Task, np.ndarray, np.ndarray]:
        """Draw the rows, with what the model and its rival predict for them."""
        generator, classes = np.random.default_rng(seed), len(self.prior)
        labels = generator.choice(classes, groups, p=self.prior)
        readings = generator.normal(size=(groups, classes)) + self.signal * np.eye(classes)[labels]
        labels, readings = labels.repeat(self.group_size), readings.repeat(self.group_size, axis=0)
        model, rival = (
            softmax(np.log(self.prior) + self.signal * (readings + generator.normal(0, noise, readings.shape)), axis=1)
            for noise in (0.2, 0.7)
        )
        target = Target("y", tuple(map(str, range(classes))), (1000 * np.array(self.prior)).astype(int), classes - 1)
        hashes = generator.integers(2**63, size=groups, dtype=np.uint64).repeat(self.group_size)
        schema, rows = Schema((), (), (target,), len(labels), {}), Rows(readings, np.empty((len(labels), 0), np.int32))
        return Task(schema, rows, labels[:, None], hashes if self.group_size > 1 else None, seed), model, rival

    def draw(self, groups: int, seed: int, perturb: bool = True) -> dict[str, Any]:
        """What the product's own scoring says about a fresh sample: each score, with its interval."""
        task, model, rival = self.sample(groups, seed)
        site = PerturbedSite("simulated", perturbation=Perturbation(str(seed).encode())) if perturb else Site.alone("")
        settings, rows = Settings(min_category_count=3 if perturb else 1), np.arange(len(model))
        scored = ScoredRows.of(task, settings, rows, take_census(site, task, settings, rows))
        answers = {JOINT: [model[scored.rows]], "rival": [rival[scored.rows]]}
        metrics = sheet_metrics(score(site, replace(scored, answers=answers), len(rows), True, may_be_exact=True))
        scores, differences = metrics["scores"]["y"], metrics["baselines"]["y"]["rival"]["differences"]
        found = {name: (scores[name], interval) for name, interval in scores["intervals"].items()}
        return found | {f"{name} difference": (each["value"], each["interval"]) for name, each in differences.items()}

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


SCENARIOS = (
    Scenario("1,000 rows", 1000),
    Scenario("100 rows", 100),
    Scenario("60 rows", 60),
    Scenario("weak model", 300, signal=0.05),
    Scenario("strong model", 300, signal=2.2),
    Scenario("30 events", 600, (0.95, 0.05)),
    Scenario("8 events", 120, (0.933, 0.067)),
    Scenario("4 classes", 400, (0.4, 0.3, 0.2, 0.1), 1.3),
    Scenario("20 classes, 100 rows", 100, (0.05,) * 20, 2.0),
    Scenario("200 groups of 3", 200, group_size=3),
)
AUC_SCENARIOS = (
    Scenario("2,000 rows", 2000),
    Scenario("500 rows", 500),
    Scenario("500 rows, weak model", 500, signal=0.05),
    Scenario("500 rows, strong model", 500, signal=2.2),
    Scenario("500 rows, 4 classes", 500, (0.4, 0.3, 0.2, 0.1), 1.3),
    Scenario("600 rows, 78 events", 600, (0.87, 0.13), 0.5),
    Scenario("600 rows, 30 events", 600, (0.95, 0.05)),
    Scenario("300 rows", 300),
    Scenario("60 rows", 60),
)
