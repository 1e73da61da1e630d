"""XGBoost under Flower's FedXgbCyclic and FedXgbBagging."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import xgboost
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic, Strategy

from benchmarks.peers.federated import Federated
from benchmarks.peers.learner import Fitted, Floats, Labelled


@lru_cache(maxsize=16)
def binned(site: Labelled) -> xgboost.DMatrix:
    """A site bins its rows once, not in every round."""
    return xgboost.DMatrix(site.inputs, site.labels, nthread=1)


def pack(stored: bytearray) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(stored, dtype=np.uint8)])


@dataclass(frozen=True, kw_only=True)
class Boosted(Federated):
    """A site's step is one boosting iteration on top of the shared trees."""

    rate: float
    depth: int
    least_leaf_weight: float = 1.0
    column_share: float = 1.0

    def start(self, width: int, classes: int, seed: int) -> ArrayRecord:
        return pack(bytearray())

    def grow(self, model: ArrayRecord, site: Labelled, config: ConfigRecord) -> xgboost.Booster:
        parameters = {
            "eta": self.rate,
            "max_depth": self.depth,
            "min_child_weight": self.least_leaf_weight,
            "colsample_bynode": self.column_share,
            "base_score": 0.5,  # left to be estimated, it is ruined by a site with one class
            "nthread": 1,
            "seed": config["seed"],
            "seed_per_iteration": True,
            "objective": "binary:logistic",
        }
        if config["classes"] != 2:
            parameters |= {"objective": "multi:softprob", "num_class": config["classes"]}
        stored = bytearray(model["0"].numpy())
        booster = xgboost.Booster(parameters, [binned(site)], model_file=stored or None)
        booster.update(binned(site), booster.num_boosted_rounds() if stored else 0)
        return booster

    def probabilities(self, model: ArrayRecord, inputs: Floats) -> Floats:
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(model["0"].numpy()))
        answers: Floats = booster.inplace_predict(inputs)
        return answers if answers.ndim == 2 else np.column_stack([1 - answers, answers])


class TrainingOnlyCyclic(FedXgbCyclic):
    """The stock class sends evaluation messages even at `fraction_evaluate=0`, doubling its time."""

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        return []


class Cyclic(Boosted):
    """One site a round adds to the model and passes all of it on."""

    def strategy(self, sites: int) -> Strategy:
        return TrainingOnlyCyclic(min_available_nodes=sites)

    def train(self, model: ArrayRecord, site: Labelled, config: ConfigRecord) -> ArrayRecord:
        return pack(self.grow(model, site, config).save_raw("ubj"))


class Bagging(Boosted):
    """Every site sends one new tree a round."""

    def strategy(self, sites: int) -> Strategy:
        return FedXgbBagging(fraction_evaluate=0.0, min_train_nodes=sites)

    def train(self, model: ArrayRecord, site: Labelled, config: ConfigRecord) -> ArrayRecord:
        booster = self.grow(model, site, config)
        return pack(booster[booster.num_boosted_rounds() - 1 :].save_raw("json"))

    def fit(self, sites: Sequence[Labelled], classes: int, seed: int) -> Fitted:
        """One class against the rest, because the strategy files every tree under class 0."""
        if classes == 2:
            return super().fit(sites, classes, seed)
        fits = [
            self.fit([replace(s, labels=(s.labels == c).astype(int)) for s in sites], 2, seed) for c in range(classes)
        ]

        def probabilities(inputs: Floats, rounds: Sequence[int]) -> Iterator[Floats]:
            for answers in zip(*(fit.probabilities(inputs, rounds) for fit in fits), strict=True):
                positive = np.column_stack([answer[:, 1] for answer in answers])
                yield positive / positive.sum(axis=1, keepdims=True)

        return Fitted(probabilities, sum(fit.bytes_per_site for fit in fits))
