"""Who takes part, with each peer's tuning grid, and how one of them is measured on one case."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.peers.cases import TARGET, Case
from benchmarks.peers.learner import Floats, Integers, Learner, tune
from benchmarks.peers.network import Network
from benchmarks.peers.pooled import Boosting, Forest, widen
from benchmarks.peers.trees import Bagging, Cyclic

METHODS = ("rvfl", "boosting", "tabfedsl", "smudc")
FEDERATED: dict[str, Sequence[Learner]] = {
    "xgboost-bagging": [
        Bagging(rounds=20, rate=0.2, depth=6),
        Bagging(rounds=20, rate=0.2, depth=4, least_leaf_weight=0.1, column_share=0.3),
    ],
    "xgboost-cyclic": [
        Cyclic(rounds=100, rate=0.2, depth=5),
        Cyclic(rounds=100, rate=0.08, depth=4, least_leaf_weight=0.1, column_share=0.3),
    ],
    "mlp-fedavg": [
        Network(rounds=50, hidden=(128,), rate=0.1, steps=30, weight_decay=1e-4),
        Network(rounds=50, hidden=(96, 64), rate=0.1, steps=20, weight_decay=1e-4),
        Network(rounds=50, hidden=(128,), rate=0.03, steps=10, weight_decay=1e-3),
    ],
    "mlp-fedprox": [
        Network(rounds=50, hidden=(128,), rate=0.1, steps=30, weight_decay=1e-4, proximal_mu=0.01),
        Network(rounds=50, hidden=(128,), rate=0.03, steps=10, weight_decay=1e-3, proximal_mu=0.1),
    ],
    "logistic-fedavg": [
        Network(rounds=50, rate=0.3, weight_decay=1e-4),
        Network(rounds=50, rate=0.03, weight_decay=1e-3),
    ],
}
POOLED: dict[str, Sequence[Learner]] = {
    "pooled-boosting": [
        Boosting(rounds=200, leaves=31, least_leaf_rows=20),
        Boosting(rounds=200, leaves=8, least_leaf_rows=3, column_share=0.3),
    ],
    "pooled-forest": [
        Forest(rounds=150),
        Forest(rounds=150, least_leaf_rows=4, column_share=0.2),
    ],
}
ALONE = "each-site-alone"
EVERYONE = (*METHODS, *FEDERATED, *POOLED, ALONE)


@dataclass(frozen=True)
class Result:
    """`seconds` is the CPU time of the last fit, at all sites together; a peer's search for settings is apart."""

    accuracy: float
    auc: float
    seconds: float
    tuning_seconds: float = 0.0
    rounds: int = 0
    bytes_per_site: int = 0
    chosen: dict[str, object] = field(default_factory=dict)


def scores(probabilities: Floats, labels: Integers) -> tuple[float, float]:
    """Accuracy, and the mean of the one-against-the-rest AUCs."""
    aucs = [roc_auc_score(labels == label, probabilities[:, label]) for label in np.unique(labels)]
    return float(np.mean(probabilities.argmax(axis=1) == labels)), float(np.mean(aucs))


def measure(name: str, case: Case) -> Result:
    if name in METHODS:
        return measure_method(name, case)
    return measure_alone(case) if name == ALONE else measure_peer(name, case)


def measure_method(method: str, case: Case) -> Result:
    """Hedgerow with its defaults, less the validation folds that only its report needs."""
    from hedgerow.engines.embedded import train

    frames = case.site_frames()
    start = time.process_time()
    run = train(frames, {"target": [TARGET], "method": method, "seed": case.seed, "folds": 0})
    seconds = time.process_time() - start
    seen = np.array([int(float(label)) for label in run.model.schema.targets[0].classes])
    probabilities = widen(run.model.probabilities(case.test_features)[TARGET], seen, case.classes)
    return Result(
        *scores(probabilities, case.test_labels),
        seconds,
        rounds=run.metrics["rounds"],
        bytes_per_site=run.metrics["bytes_per_site"],
    )


def measure_peer(name: str, case: Case) -> Result:
    """Tune on held-out rows, then fit again with every label, as Hedgerow does."""
    sites, test_inputs = case.encoded
    start = time.process_time()
    learner = tune((FEDERATED | POOLED)[name], sites, case.classes, case.seed)
    tuned = time.process_time()
    fitted = learner.fit(sites, case.classes, case.seed)
    seconds = time.process_time() - tuned
    (probabilities,) = fitted.probabilities(test_inputs, [learner.rounds])
    rounds = learner.rounds if name in FEDERATED else 0
    return Result(
        *scores(probabilities, case.test_labels), seconds, tuned - start, rounds, fitted.bytes_per_site, asdict(learner)
    )


def measure_alone(case: Case) -> Result:
    """Each site's own forest, scored on everyone's test rows; the mean is weighted by the sites' labels."""
    sites, test_inputs = case.encoded
    sites = [site for site in sites if len(site)]
    forest = Forest(rounds=100)
    start = time.process_time()
    fits = [forest.fit([site], case.classes, case.seed) for site in sites]
    seconds = time.process_time() - start
    each = [scores(*fit.probabilities(test_inputs, [forest.rounds]), case.test_labels) for fit in fits]
    accuracy, auc = np.average(each, axis=0, weights=[len(site) for site in sites])
    return Result(accuracy, auc, seconds)
