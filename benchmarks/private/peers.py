"""DP-EBM and Opacus on the pooled rows, with the codebook's ranges and categories. Neither is a dependency.

pip install interpret-core opacus
"""

import warnings

import numpy as np
import pandas as pd

from hedgerow.data.cells import spell, value_key
from hedgerow.storage.records import Floats

DELTA, EPOCHS, BATCHES, RATES = 1e-5, 10, 32, (0.5, 2.0)


def _typed(frame: pd.DataFrame, codebook: dict) -> pd.DataFrame:
    """Numbers from 0 to 1, with a missing one in the middle, and categories as codes, with a missing one as 0."""
    columns = {}
    for name, entry in codebook["columns"].items():
        if "range" in entry:
            columns[name] = np.interp(frame[name].fillna(np.mean(entry["range"])), entry["range"], [0, 1])
        else:
            places = {value_key(level): place for place, level in enumerate(entry["categories"], start=1)}
            columns[name] = frame[name].map(lambda cell, at=places: at.get(value_key(spell(cell)), 0)).to_numpy()
    return pd.DataFrame(columns)


def dp_ebm(training: pd.DataFrame, labels: Floats, test: pd.DataFrame, codebook: dict, epsilon: float) -> Floats:
    """With its defaults."""
    from interpret.privacy import DPExplainableBoostingClassifier

    types = ["continuous" if "range" in entry else "nominal" for entry in codebook["columns"].values()]
    bounds = {place: (0, 1) for place, kind in enumerate(types) if kind == "continuous"}
    model = DPExplainableBoostingClassifier(
        feature_types=types, privacy_bounds=bounds, epsilon=epsilon, delta=DELTA, n_jobs=1
    )
    return model.fit(_typed(training, codebook), labels).predict_proba(_typed(test, codebook))[:, 1]


def opacus(training: pd.DataFrame, labels: Floats, test: pd.DataFrame, codebook: dict, epsilon: float) -> Floats:
    """Logistic regression by DP-SGD, in 320 steps that clip to 1. A small table takes the smaller learning rate."""
    import torch
    from opacus import PrivacyEngine

    def inputs(frame: pd.DataFrame) -> torch.Tensor:
        typed, entries = _typed(frame, codebook), codebook["columns"].items()
        parts = [
            2 * typed[[name]] - 1 if "range" in entry else np.eye(len(entry["categories"]) + 1)[typed[name]]
            for name, entry in entries
        ]
        return torch.tensor(np.hstack(parts), dtype=torch.float32)

    rows = torch.utils.data.TensorDataset(inputs(training), torch.tensor(labels, dtype=torch.float32))
    model = torch.nn.Linear(rows.tensors[0].shape[1], 1)
    with warnings.catch_warnings(action="ignore"):
        private, optimiser, batches = PrivacyEngine(accountant="rdp").make_private_with_epsilon(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=RATES[len(rows) > 5000]),
            data_loader=torch.utils.data.DataLoader(rows, batch_size=-(-len(rows) // BATCHES)),
            target_epsilon=epsilon,
            target_delta=DELTA,
            epochs=EPOCHS,
            max_grad_norm=1.0,
        )
        for _ in range(EPOCHS):
            for features, truth in batches:
                optimiser.zero_grad()
                torch.nn.functional.binary_cross_entropy_with_logits(private(features)[:, 0], truth).backward()
                optimiser.step()
    return model(inputs(test))[:, 0].detach().numpy()


PEERS = {"DP-EBM, pooled": dp_ebm, "Opacus, pooled": opacus}
