"""Move made-up rows by gradient descent until their sums match a run's totals. No person is known beforehand."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial.distance import cdist

# Takes rows as (inputs, rows), their outcomes from 0 to 1, and what each row weighs. Gives the misfit of their sums.
Misfit = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
STEPS = 1200
_RESEEDING = 40  # steps, after which the faintest rows are put beside the heaviest


def tensor(array: np.ndarray) -> torch.Tensor:
    """An array in single precision."""
    return torch.tensor(np.array(array), dtype=torch.float32)


def match(misfit: Misfit, low: np.ndarray, high: np.ndarray, rows: int, steps: int = STEPS) -> np.ndarray:
    """Anneal so many rows within each input's range, and give them as (rows, inputs), with the outcome last."""
    torch.set_num_threads(1)
    generator = torch.Generator().manual_seed(0)
    least, most = tensor(np.append(low, 0))[:, None], tensor(np.append(high, 1))[:, None]
    made = (least + (most - least) * (0.3 + 0.4 * torch.rand(len(least), rows, generator=generator))).requires_grad_()
    masses = torch.ones(rows, requires_grad=True)
    adam = torch.optim.Adam([{"params": [made]}, {"params": [masses], "lr": 0.02}], betas=(0.9, 0.99))
    for step in range(steps):
        heat = min(1, (1 - step / steps) / 0.6) ** 2
        adam.param_groups[0]["lr"] = 0.15 * heat + 0.001
        adam.zero_grad()
        misfit(made[:-1], made[-1], masses).backward()
        adam.step()
        with torch.no_grad():
            made += 0.05 * heat * torch.randn(made.shape, generator=generator)
            if step % _RESEEDING == _RESEEDING - 1 and step < 0.8 * steps:
                order, count = masses.argsort(), rows // 20 + 1
                shifts = 0.5 * torch.randn(len(made), count, generator=generator)
                made[:, order[:count]], masses[order[:count]] = made[:, order[-count:]] + shifts, 0.2
            made.clamp_(least, most)
            masses.clamp_(0, 2)
    return made.detach().numpy().T


def distances(made: np.ndarray, inputs: np.ndarray, outcomes: np.ndarray | None = None) -> np.ndarray:
    """Each person's distance from the nearest made-up row, which must have the right outcome if any are given."""
    apart = cdist(inputs, made[:, :-1])
    if outcomes is not None:
        apart[outcomes[:, None] != made[:, -1].round()] = np.inf
    return np.asarray(apart.min(axis=1))
