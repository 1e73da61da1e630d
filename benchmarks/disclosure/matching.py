"""Move made-up rows until their sums match the other sites' share of the default's totals. No person is known.

The reader knows which values each column can take. A person is *matched* if a made-up row lies within `CLOSE` standard
deviations of them, over all the columns together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.distance import cdist

from benchmarks.disclosure.runs import Run, Truth
from benchmarks.disclosure.wire import Exchange
from hedgerow.models.rvfl.backbone import Layer
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.numerics.sums import symmetric
from hedgerow.regression.features import LONGEST_ROW, gram_scales
from hedgerow.regression.gradients import Regression

# Takes rows as (inputs, rows), their outcomes from 0 to 1, and what each row weighs. Gives the misfit of their sums.
Misfit = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
CLOSE = 0.3
STEPS = 1500
GRAM_SOFTENING, FEATURE_SOFTENING, STEP_SOFTENING = 0.3, 0.1, 1e-5  # shares of the mean eigenvalue
RESEEDING = 40  # steps, after which the faintest rows are put beside the heaviest
SPIES = [(Regression, "totals")]


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.array(array), dtype=torch.float32)


def _whitening(covariance: np.ndarray, softening: float) -> torch.Tensor:
    values, axes = np.linalg.eigh(covariance)
    return _tensor((axes / np.sqrt(np.maximum(values, 0) + softening)).T)


@dataclass(frozen=True)
class Matcher:
    """Matches made-up rows to the sums of one run's network, which was recorded with the `SPIES`."""

    run: Run

    def matched(self, truth: Truth, goal: str, steps: int = STEPS) -> np.ndarray:
        """Say which people are matched from the "Gram matrix", or with their outcomes from the "gradients"."""
        misfit, rows = self._of_gradients() if goal == "gradients" else self._of_gram_matrix()
        made, outcomes = _anneal(misfit, self._allowed, rows, steps)
        apart = cdist(self._inputs[:, : self.run.people].T, made.T)
        if goal == "gradients":
            apart[truth.outcomes[:, None] != outcomes.round()] = np.inf
        return np.asarray(apart.min(axis=1) < CLOSE)

    @cached_property
    def _steps(self) -> list[Exchange]:
        return self.run.recording.tagged("network, gradient")

    @cached_property
    def _regression(self) -> Regression:
        return self._steps[0].arguments("totals")[self.run.reader][0]

    @cached_property
    def _inputs(self) -> np.ndarray:
        network = self._regression.design.features.func
        return inputs_of(self.run.result.model.schema, network.scaling).encode(self.run.rows)

    @cached_property
    def _allowed(self) -> list[torch.Tensor]:
        return [_tensor(np.unique(values)) for values in self._inputs]

    @cached_property
    def _features(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """The network's centred features of encoded inputs, as (features, rows), with a last row of ones."""
        network, means = self._regression.design.features.func, _tensor(self._regression.layout.means)[:, None]
        places, starts, ends = _tensor(network.features.steps[:, 0]).T[..., None]

        def affine(layer: Layer) -> Callable[[torch.Tensor], torch.Tensor]:
            weights, biases = _tensor(layer.weights), _tensor(layer.biases)[:, None]
            return lambda inputs: torch.addmm(biases, weights, inputs)

        encoders, waves = list(map(affine, network.backbone.encoders)), affine(network.features.waves)

        def of(inputs: torch.Tensor) -> torch.Tensor:
            codes = [torch.sigmoid(encoder(inputs)) for encoder in encoders]
            ramps = ((inputs[places[:, 0].long()] - starts) / (ends - starts)).clamp(0, 1)
            return torch.cat([inputs, *codes, torch.cos(waves(inputs)), ramps, torch.ones_like(inputs[:1])]) - means

        true = self._regression.design.features(self.run.rows).T
        assert np.allclose((of(_tensor(self._inputs)) + means)[:-1], true, atol=1e-3), "the network has changed"
        return of

    def _of_gram_matrix(self) -> tuple[Misfit, int]:
        run, (exchange,) = self.run, self.run.recording.tagged("network, Gram matrix")
        gram, scales = symmetric(exchange.total - exchange.terms[run.reader]), gram_scales(self._regression.layout)
        noise = np.sqrt(run.noise_left * len(gram)) * exchange.release.noise
        whitening = _whitening(gram, 2 * noise + GRAM_SOFTENING * np.trace(gram) / len(gram))
        goal, scales = whitening @ _tensor(gram) @ whitening.T, _tensor(scales)[:, None]

        def misfit(inputs: torch.Tensor, _: torch.Tensor, masses: torch.Tensor) -> torch.Tensor:
            scaled = self._features(inputs)[:-1] * scales
            whitened = whitening @ (scaled / (scaled.norm(dim=0) / LONGEST_ROW).clamp(min=1))
            return ((whitened * masses @ whitened.T - goal) ** 2).sum()

        return misfit, run.result.schema.rows - len(run.own)

    def _of_gradients(self) -> tuple[Misfit, int]:
        """It reads every step of every fit. The reader is told how many rows each fold has."""
        run, trials, exposures, totals, noises, reads = self.run, [], [], [], [], []
        for exchange in self._steps:
            calls = exchange.arguments("totals")
            regression, state = calls[run.reader]
            scales = regression.scales(state)
            trials.append(state.trial[0])
            exposures.append(scales.features**2)
            totals.append((exchange.total[0][0] - exchange.terms[run.reader][0][0]) / scales.gradient)
            noises.append(run.noise_left * (exchange.release.noise / scales.gradient) ** 2)
            others = [calls[site][0] for site in range(run.reader)]
            reads.append(np.concatenate([own.training[own.task.known[:, 0]] for own in others]))
        level, trials, exposures = float(state.guard.level[0]), _tensor(trials), _tensor(exposures)

        def slopes(features: torch.Tensor, outcomes: torch.Tensor) -> torch.Tensor:
            return (torch.sigmoid(trials @ features + level) - outcomes) / (exposures @ features**2).sqrt().clamp(min=1)

        # Successive gradients are nearly alike, and it is their differences that tell the rows apart.
        reads, known = _tensor(reads), self._features(_tensor(self._inputs))
        usual = slopes(known, torch.bernoulli(torch.sigmoid(trials[-1] @ known + level), generator=_generator()))
        by_step = (usual @ usual.T / usual.shape[1] * (reads @ reads.T)).numpy()
        by_feature = (known @ known.T / known.shape[1]).numpy()
        of_features = _whitening(by_feature, FEATURE_SOFTENING * np.trace(by_feature) / len(by_feature))
        noise = np.mean(noises) / np.trace(by_feature) * len(by_feature)
        of_steps = _whitening(by_step, noise + STEP_SOFTENING * np.trace(by_step) / len(by_step))
        goal = of_steps @ _tensor(totals) @ of_features.T

        def misfit(inputs: torch.Tensor, outcomes: torch.Tensor, masses: torch.Tensor) -> torch.Tensor:
            features = self._features(inputs)
            made = of_steps @ (slopes(features, outcomes) * reads * masses) @ (of_features @ features).T
            return ((made - goal) ** 2).sum()

        return misfit, reads.shape[1]


def _generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _anneal(misfit: Misfit, allowed: list[torch.Tensor], rows: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the made-up rows as (inputs, rows), and their outcomes. A row may fade, and then starts again elsewhere."""
    torch.set_num_threads(1)
    generator, allowed = _generator(), [*allowed, _tensor([0, 1])]
    widest = max(map(len, allowed))
    grid = torch.stack([torch.cat([own, own[-1].expand(widest - len(own))]) for own in allowed])
    middles = (grid[:, 1:] + grid[:, :-1]) / 2

    def nearest(values: torch.Tensor) -> torch.Tensor:
        return grid.gather(1, torch.searchsorted(middles, values))

    made = (0.3 * torch.randn(len(grid), rows, generator=generator)).clamp(grid[:, :1], grid[:, -1:]).requires_grad_()
    masses = torch.ones(rows, requires_grad=True)
    adam = torch.optim.Adam([{"params": [made]}, {"params": [masses], "lr": 0.02}], betas=(0.9, 0.99))
    for step in range(steps):
        time = step / steps
        heat = min(1, (1 - time) / 0.6)
        adam.param_groups[0]["lr"] = 0.15 * heat**2 + 0.001
        adam.zero_grad()
        misfit(made[:-1], made[-1], masses).backward()
        adam.step()
        with torch.no_grad():
            made += 0.05 * heat**2 * torch.randn(made.shape, generator=generator)
            made += 0.02 * time * heat * (nearest(made) - made)
            masses.clamp_(0, 2).add_(0.1 * (time > 0.85) * (1 - masses))
            if step % RESEEDING == RESEEDING - 1 and time < 0.8:
                order, count = masses.argsort(), rows // 20 + 1
                shifts = 0.5 * torch.randn(len(made), count, generator=generator)
                made[:, order[:count]], masses[order[:count]] = made[:, order[-count:]] + shifts, 0.2
            made.clamp_(grid[:, :1], grid[:, -1:])
    found = nearest(made.detach()).numpy()
    return found[:-1], found[-1]
