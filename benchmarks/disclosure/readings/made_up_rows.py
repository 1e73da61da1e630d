"""Match made-up rows to the other sites' share of the default's Gram matrix, and of its gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks.disclosure import matching
from benchmarks.disclosure.matching import Misfit, tensor
from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.readings.gradients import Notes, others_terms, watch_steps
from benchmarks.disclosure.runs import TARGET, Run
from hedgerow.data.rows import rows_of
from hedgerow.models.rvfl.backbone import Layer
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.numerics.sums import symmetric
from hedgerow.regression.features import LONGEST_ROW, gram_scales
from hedgerow.regression.penalties import Layout

MOST_ROWS = 1500  # more are too slow to move, and hide one another
Features = Callable[[torch.Tensor], torch.Tensor]


def _features(run: Run, layout: Layout) -> Features:
    """The network's centred features of encoded inputs, as (features, rows), with a last row of ones."""
    network = run.result.model.predictor.network
    places, starts, ends = tensor(network.features.steps[:, 0]).T

    def through(layer: Layer, inputs: torch.Tensor) -> torch.Tensor:
        return tensor(layer.weights) @ inputs + tensor(layer.biases)[:, None]

    def of(inputs: torch.Tensor) -> torch.Tensor:
        codes = [torch.sigmoid(through(layer, inputs)) for layer in network.backbone.encoders]
        ramps = ((inputs[places.long()] - starts[:, None]) / (ends - starts)[:, None]).clamp(0, 1)
        waves, ones = torch.cos(through(network.features.waves, inputs)), torch.ones(1, inputs.shape[1])
        return torch.cat([inputs, *codes, waves, ramps, ones]) - tensor(layout.means)[:, None]

    return of


def _whitening(covariance: np.ndarray, noise: float, softening: float = 0.1) -> torch.Tensor:
    values, axes = np.linalg.eigh(covariance)
    return tensor((axes / np.sqrt(np.maximum(values, 0) + noise + softening * np.abs(values).mean())).T)


def _of_gram_matrix(run: Run, notes: Notes, layout: Layout) -> tuple[Misfit, int]:
    (exchange,) = run.recording.tagged("network, Gram matrix")
    gram = symmetric(exchange.total - exchange.terms[run.reader])
    whitening = _whitening(gram, run.case.defended * exchange.release.noise * np.sqrt(len(gram)))
    goal, features, scales = whitening @ tensor(gram) @ whitening.T, _features(run, layout), tensor(gram_scales(layout))

    def misfit(inputs: torch.Tensor, _: torch.Tensor, masses: torch.Tensor) -> torch.Tensor:
        scaled = features(inputs)[:-1] * scales[:, None]
        whitened = whitening @ (scaled / (scaled.norm(dim=0) / LONGEST_ROW).clamp(min=1))
        return ((whitened * masses @ whitened.T - goal) ** 2).sum()

    return misfit, run.result.schema.rows - len(run.own)


def _of_gradients(run: Run, notes: Notes, layout: Layout) -> tuple[Misfit, int]:
    """It reads every step of the fit on all the labels."""
    terms = [each for each in others_terms(run, notes, "network") if not notes.unread[each[0]]]
    steps = [notes.steps[place] for place, *_ in terms]
    trials = tensor([state.trial[0] for _, state, *_ in steps])
    exposures = tensor([regression.scales(state).features for regression, state, *_ in steps])
    level, features = float(steps[0][1].guard.level[0]), _features(run, layout)
    gradients, by_feature = (
        tensor([each[1] for each in terms]),
        _whitening(steps[0][3].times(np.eye(len(layout.means))), 0),
    )
    # Successive gradients are nearly alike, and it is their differences that tell the rows apart.
    products = (gradients @ by_feature.T @ by_feature @ gradients.T).numpy()
    by_step = _whitening(products, 0, softening=1e-3)

    def misfit(inputs: torch.Tensor, outcomes: torch.Tensor, masses: torch.Tensor) -> torch.Tensor:
        own = features(inputs)
        weights = masses / (exposures**2 @ own**2).sqrt().clamp(min=1)
        made = ((torch.sigmoid(trials @ own + level) - outcomes) * weights) @ own.T
        return ((by_step @ (made - gradients) @ by_feature.T) ** 2).sum()

    return misfit, run.result.schema.labels - int(run.own[TARGET].notna().sum())


def _read(goal: Callable[[Run, Notes, Layout], tuple[Misfit, int]], run: Run, notes: Notes) -> Found:
    model = run.result.model
    misfit, rows = goal(run, notes, next(step[0].layout for step in notes.steps if step[0].design.name == "network"))
    if not 0 < rows <= MOST_ROWS:
        return Found()
    inputs = inputs_of(model.schema, model.predictor.network.scaling)
    low, high = np.transpose([inputs.knots(place)[0][[0, -1]] for place in range(len(inputs.names))])
    made = matching.match(misfit, low, high, rows)

    def distances(people: pd.DataFrame) -> np.ndarray:
        encoded = inputs.encode(rows_of(model.schema, model.table(people.drop(columns=TARGET)))).T
        return matching.distances(made, encoded, people[TARGET].to_numpy() if goal is _of_gradients else None)

    return Found(distances=distances)


READINGS = [
    Reading(f"rows matched to {name}", ["rvfl"], partial(_read, goal), watch_steps, is_costly=True)
    for name, goal in (("the Gram matrix", _of_gram_matrix), ("the gradients", _of_gradients))
]
