"""The features that only wide tables and earlier releases' models have are exported too."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.export.graph import Graph, side_by_side
from hedgerow.export.network import features_of
from hedgerow.models.rvfl import backbone
from hedgerow.models.rvfl.backbone import Backbone, Kernel, Layer
from hedgerow.models.rvfl.features import DEPTH, NO_RULES, Features
from tests.export.runtime import run


@pytest.mark.parametrize("dense", [False, True])
def test_a_sketch_a_kernel_hinges_and_deep_rules(dense, monkeypatch):
    monkeypatch.setattr(backbone, "MOST_DIRECT", 3)
    monkeypatch.setattr("hedgerow.export.network.MOST_DIRECT", 3)
    rng = np.random.default_rng(0)

    def drawn(*shape):
        return rng.normal(size=shape).astype(np.float32)

    rules = np.zeros((2, DEPTH, 3), np.float32)
    rules[0, :3], rules[1, 0] = [(0, -1, 1), (4, 1, -1), (2, -2, 0)], (3, 0, 1)
    encoders = Layer(drawn(2, 3), drawn(2)), Layer(drawn(2, 5 if dense else 2), drawn(2))
    kernel = Kernel(drawn(3), drawn(2, 3), drawn(4, 2))
    fitted = Backbone(np.array([0, 2, 1, 0, 2]), np.sign(drawn(5)), encoders, dense, kernel)
    features = Features(Layer(drawn(2, 5), drawn(2)), Layer(drawn(2, 5), drawn(2)), NO_RULES, NO_RULES, rules)
    frame, graph = pd.DataFrame(drawn(30, 5), columns=list("abcde")), Graph()

    wanted = features(fitted, frame.to_numpy().T, np.float64).T
    exported = features_of(features, fitted, side_by_side([graph.input(name, np.float64, "") for name in frame]))
    model = graph.model({str(place): exported.columns(place) for place in range(wanted.shape[1])}, {})
    np.testing.assert_allclose(run(model.SerializeToString(), frame), wanted, atol=1e-6)
