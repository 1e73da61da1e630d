"""What D-sdRVFL learns from unlabelled rows: the shape of its kernel."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from hedgerow.engines.embedded import train
from hedgerow.models.rvfl.backbone import Kernel

QUICK = {"target": "y", "folds": 0, "baselines": False}


def correlated(rows, seed):
    """Twelve readings of one loud cause. The label follows a faint one."""
    random, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 12))
    y = np.arange(rows) % 2
    causes = np.column_stack([random.normal(0, 3, rows), (y - 0.5) * 0.7])
    return pd.DataFrame(causes @ mixing + random.normal(0, 0.5, (rows, 12))).add_prefix("x").assign(y=y)


def with_labels(frame, count):
    return frame.assign(y=frame["y"].where(frame.index < count))


def test_kernel_features_reproduce_the_kernel():
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 2)) @ [[3, 1], [0, 1]] + 5
    kernel = Kernel.drawn(rows.mean(axis=0), np.cov(rows.T), random.normal(size=(300, 2)))
    mapped = (rows - kernel.centre) @ kernel.metric
    squared = cdist(mapped, mapped, "sqeuclidean")
    features = kernel(rows.T)
    assert squared.mean() == pytest.approx(1, abs=0.01)
    assert np.median(np.abs(features.T @ features - (1 + squared) ** -2.0)) < 1e-3
    assert np.linalg.norm(features, axis=0).max() <= 1


def test_unlabelled_rows_pay():
    unseen, gains = correlated(2000, 99), []
    for seed in range(1, 5):
        frame = with_labels(correlated(600, seed), 16)
        models = (train([each], QUICK).model for each in (frame, frame[:16]))
        on, off = (np.mean(model.probabilities(unseen)["y"].argmax(axis=1) == unseen["y"]) for model in models)
        gains.append(on - off)
    assert np.mean(gains) > 0.005


def test_neither_the_split_nor_the_masks_change_the_model():
    frame, unseen = with_labels(correlated(400, 1), 40), correlated(100, 2)
    one = train([frame], QUICK)
    many = train([frame], QUICK | {"sites": 4, "split": "dirichlet", "masking": True})
    assert one.model.predictor.backbone.kernel
    assert many.metrics["rounds"] <= 12
    np.testing.assert_allclose(many.model.probabilities(unseen)["y"], one.model.probabilities(unseen)["y"], atol=1e-4)


@pytest.mark.parametrize(
    ("classes", "labels", "config", "drawn", "read"),
    [
        (2, 120, {}, False, False),
        (2, 120, {"landmarks": 20}, True, True),
        (3, 120, {}, True, False),  # these labels are noise, so no feature pays
        (2, 40, {}, True, True),
        (2, 40, {"penalty": 1.0}, False, False),
    ],
)
def test_when_the_kernel_is_used(classes, labels, config, drawn, read):
    run = train([with_labels(correlated(120, 1).assign(y=np.arange(120) % classes), labels)], QUICK | config)
    sent, described = " ".join(each["what"] for each in run.metrics["traffic"]), run.model.predictor.describe()
    assert ("covariance" in sent, "kernel" in described) == (drawn, read)
