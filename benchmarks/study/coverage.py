"""How often `glm`'s 95% intervals hold the true coefficients, in simulated studies whose sites differ.

The studies of one run are its targets. They share their columns, and each has site effects and outcomes of its own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.study.regression import federated
from hedgerow.run_folder.tables import coefficient_table

SIZES = (40, 120, 240, 400)
TRUTH = {"treated": -0.5, "age": 0.03, "dose": 0.4}
STUDIES_A_RUN, GROUP_SIZE = 50, 5


@dataclass(frozen=True)
class Scenario:
    """With `grouped`, the rows of a group share their treatment and half their noise.

    `frailty` is the variance of a gamma factor in each row's rate, which makes counts negative binomial.
    """

    title: str
    outcome: str
    site_effects: str | None = None
    grouped: bool = False
    frailty: float = 0

    def columns(self, random: np.random.Generator) -> pd.DataFrame:
        """The larger sites treat more of their patients, who are older."""
        site = np.repeat(np.arange(len(SIZES)), SIZES)
        group = np.arange(len(site)) // (GROUP_SIZE if self.grouped else 1)
        treated = random.random(len(site))[group] < 0.3 + 0.1 * site
        age, dose = random.normal(4 * site - 8, 10).round(), random.normal(size=len(site)).round(3)
        return pd.DataFrame({"site": site, "group": group, "treated": treated.astype(int), "age": age, "dose": dose})

    def labels(self, rows: pd.DataFrame, name: str, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Each site has its own level of risk and, for a time, its own shape of hazard."""
        site = rows["site"].to_numpy()
        score = rows[list(TRUTH)].to_numpy() @ list(TRUTH.values()) + random.normal(0, 0.7, len(SIZES))[site]
        if self.outcome == "classes":
            return {name: (random.random(len(rows)) < expit(score - 0.5)).astype(int)}
        if self.outcome == "count":
            factors = random.gamma(1 / self.frailty, self.frailty, len(rows)) if self.frailty else 1
            return {name: random.poisson(factors * np.exp(score))}
        if self.outcome == "number":
            return {name: score + random.normal(size=len(rows)) + random.normal(size=len(rows))[rows["group"]]}
        shape = random.uniform(0.7, 1.5, len(SIZES))[site]
        ends = np.ceil(100 * (random.exponential(size=len(rows)) / np.exp(score)) ** (1 / shape))
        lost = random.integers(30, 300, len(rows))
        return {name: np.minimum(ends, lost), f"{name} ended": (ends <= lost).astype(int)}

    def covered(self, seed: int, studies: int = STUDIES_A_RUN) -> pd.DataFrame:
        """Whether each study's interval holds each true coefficient. A missing interval does not."""
        random, names = np.random.default_rng(seed), [f"y{number}" for number in range(studies)]
        rows = self.columns(random)
        labels = pd.DataFrame({key: own for name in names for key, own in self.labels(rows, name, random).items()})
        keys = {"target": names, "use": list(TRUTH), "site-column": "site", "folds": 0, "baselines": False}
        keys |= {"site-effects": self.site_effects, "group": "group" if self.grouped else None}
        keys |= (
            {"event": [f"{name} ended" for name in names]} if self.outcome == "survival" else {"outcome": self.outcome}
        )
        table = coefficient_table(federated(rows.join(labels), keys)).query("term != 'intercept'")
        holds = table["term"].map(TRUTH).between(table["lower"], table["upper"])
        return table.assign(holds=holds).pivot(index="target", columns="term", values="holds")[list(TRUTH)]

    def coverage(self, studies: int) -> pd.Series:
        """The share of the studies in which each term's interval holds the truth."""
        return pd.concat(map(self.covered, range(studies // STUDIES_A_RUN))).mean()


SCENARIOS = (
    Scenario("Logistic", "classes"),
    Scenario("Linear", "number"),
    Scenario("Poisson", "count"),
    Scenario("Cox", "survival"),
    Scenario("Linear, in groups of 5 with `--group`", "number", grouped=True),
    Scenario("Poisson, of negative binomial counts", "count", frailty=1),
)
