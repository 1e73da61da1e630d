"""The scores as scikit-learn and SciPy compute them from pooled predictions, to hold the federated ones against."""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from hedgerow.engines.embedded import Run, Sources, train
from hedgerow.jobs.validation import cross_validation


def reference_scores(truth, probabilities, positive: int = 1, threshold: float = 0.5) -> dict[str, float]:
    classes = list(range(probabilities.shape[1]))
    present = np.unique(truth)
    if len(classes) == 2:
        forecast, event = probabilities[:, positive], truth == positive
        predicted = np.where(forecast >= threshold, positive, 1 - positive)
        scores = {
            "sensitivity": metrics.recall_score(event, predicted == positive),
            "specificity": metrics.recall_score(~event, predicted != positive),
            "ppv": metrics.precision_score(event, predicted == positive, zero_division=np.nan),
            "npv": metrics.precision_score(~event, predicted != positive, zero_division=np.nan),
        }
    else:
        predicted, scores = probabilities.argmax(axis=1), {}
        forecast, event = probabilities.max(axis=1), predicted == truth
    log_odds = logit(np.clip(forecast, 2.3e-16, 1 - 2.3e-16))
    observed, expected = calibration_curve(event, forecast, n_bins=10)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], forecast))
    return scores | {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "hamming_loss": metrics.hamming_loss(truth, predicted),
        "balanced_accuracy": metrics.recall_score(truth, predicted, labels=present, average="macro"),
        "auc": np.mean([metrics.roc_auc_score(truth == each, probabilities[:, each]) for each in present]),
        "brier": metrics.brier_score_loss(truth, probabilities, labels=classes),
        "log_loss": metrics.log_loss(truth, probabilities, labels=classes),
        "calibration_error": np.average(np.abs(observed - expected), weights=sizes[sizes > 0]),
        "calibration_slope": LogisticRegression(C=np.inf, tol=1e-10).fit(log_odds[:, None], event).coef_.item(),
        "calibration_intercept": brentq(lambda shift: (event - expit(log_odds + shift)).sum(), -50, 50),
    }


def train_and_pool(sources: Sources, config: Mapping[str, Any]) -> tuple[Run, list[tuple[np.ndarray, np.ndarray]]]:
    """A run, with each target's held-out labels and probabilities, overheard at the sites and pooled."""
    with patch.object(cross_validation, "score_everywhere", wraps=cross_validation.score_everywhere) as overheard:
        run = train(sources, config)
    scored = {call.args[0].index: call.args[1] for call in overheard.call_args_list}.values()
    places = range(len(run.model.schema.targets))
    by_site = [[own.predictions(own.answers["model"], place) for place in places] for own in scored]
    return run, [
        (np.concatenate([each.truth for each in target]), np.concatenate([each.values for each in target]))
        for target in zip(*by_site, strict=True)
    ]


def score_errors(sources: Sources, config: Mapping[str, Any]) -> dict[str, float]:
    """How far each reported score is from the reference, at the worst target."""
    run, pooled = train_and_pool(sources, config)
    errors: dict[str, float] = {}
    for target, (truth, probabilities) in zip(run.model.schema.targets, pooled, strict=True):
        reported = run.metrics["scores"][target.name]
        for name, value in reference_scores(
            truth, probabilities, target.positive, config.get("threshold", 0.5)
        ).items():
            if not (reported[name] is None and np.isnan(value)):
                errors[name] = max(errors.get(name, 0.0), abs(reported[name] - value))
    return errors
