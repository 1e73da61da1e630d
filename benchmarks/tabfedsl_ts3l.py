"""Time ts3l's SubTab step for `tabfedsl_step`, which runs this file in ts3l's own environment."""

import json
import sys
import time
from contextlib import redirect_stdout
from statistics import median
from typing import Any

import torch
from torch import nn
from ts3l.pl_modules import SubTabLightning
from ts3l.utils.backbone_utils import MLPBackboneConfig
from ts3l.utils.embedding_utils import IdentityEmbeddingConfig
from ts3l.utils.subtab_utils import SubTabConfig


def build(recipe: dict[str, Any]) -> Any:
    inputs, width = recipe["inputs"], recipe["width"]
    backbone = MLPBackboneConfig(
        input_dim=inputs,
        hidden_dims=width,
        n_hiddens=recipe["depth"],
        activation="LeakyReLU",
        use_batch_norm=False,
        dropout_rate=recipe["dropout"],
    )
    config = SubTabConfig(
        task="classification",
        embedding_config=IdentityEmbeddingConfig(input_dim=inputs),
        backbone_config=backbone,
        output_dim=2,
        loss_fn="CrossEntropyLoss",
        metric="accuracy_score",
        projection_dim=recipe["projection_width"],
        n_subsets=recipe["subsets"],
        overlap_ratio=recipe["overlap"],
        noise_type=recipe["noise"].title(),
        mask_ratio=recipe["noise_share"],
        noise_level=recipe["noise_sd"],
        use_contrastive=recipe["contrastive_loss"],
        use_distance=recipe["distance_loss"],
    )
    module = SubTabLightning(config)
    # Its decoder is always one layer. Mirror a deeper encoder, so that the layer sizes are equal.
    for _ in range(recipe["depth"] - 1):
        layers = nn.Linear(width, width), nn.LeakyReLU(), module.model.decoder
        module.model.decoder = nn.Sequential(*layers)
    return module


def time_step(recipe: dict[str, Any]) -> float:
    """Its loss, backward pass and default optimiser, without Lightning's trainer around them."""
    module = build(recipe)
    optimiser = torch.optim.AdamW(module.parameters(), lr=recipe["learning_rate"])
    batch = torch.rand(recipe["batch_size"], recipe["inputs"]), None
    times = []
    for _ in range(7):
        start = time.process_time()
        optimiser.zero_grad()
        module._get_first_phase_loss(batch).backward()
        optimiser.step()
        times.append(1000 * (time.process_time() - start))
    return median(times[2:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        results = {name: time_step(recipe) for name, recipe in json.loads(sys.argv[1]).items()}
    print(json.dumps(results))
