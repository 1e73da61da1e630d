"""D-sdRVFL at one site."""

from functools import partial

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.methods.site import Site
from hedgerow.methods.task import Forecast, Task
from hedgerow.models.calibration import blend_weights, calibrate, tally
from hedgerow.models.predictor import Predictor
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.features import Layer, activate, bare_backbone, random_units
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.rvfl.predictor import RVFLPredictor
from hedgerow.records import Booleans
from hedgerow.settings.rvfl import RVFLSettings

PENALTIES = (3.0, 30.0, 300.0, 3000.0)


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """One predictor for each mask."""
    return site.together(*(partial(site.shared, _fit, site, task, settings, mask) for mask in trainings))


def forecast(schema: Schema, settings: RVFLSettings, fits: int) -> Forecast:
    """The cost of that many fits."""
    size = 4 * fits * len(schema.targets) * (len(inputs_of(schema, settings.inputs).names) + 256) ** 2
    return Forecast(2, size, size)


def _fit(site: Site, task: Task, settings: RVFLSettings, mask: Booleans) -> Predictor:
    inputs, draws = inputs_of(task.schema, settings.inputs), Draws(str(settings.seed))
    backbone = bare_backbone(inputs, draws, dense=False)
    count = int(np.clip(max(target.counts.sum() for target in task.schema.targets) // 2, 32, 256))
    units = random_units(inputs, count, np.ones(len(inputs.column_names)), draws)

    def head(target: int) -> Layer:
        classes = len(task.schema.targets[target].classes)
        known = mask & (task.labels[:, target] >= 0)
        labels = task.labels[known, target]

        def chunks():  # type: ignore[no-untyped-def]
            for place, encoded in inputs.chunks(task.rows[known]):
                parts = [backbone(encoded)[1], activate(units, encoded), np.ones((1, encoded.shape[1]))]
                yield np.vstack(parts), labels[place], np.eye(classes)[labels[place]]

        gram = site.sum("gram", lambda: sum(f @ np.hstack([f.T, y]) for f, _, y in chunks()))
        gram, cross = gram[:, :-classes], gram[:, -classes:]
        inverses = [np.linalg.inv(gram + np.diag([*[p] * (len(gram) - 1), 1e-3])) for p in PENALTIES]

        def left_out(inverse):  # type: ignore[no-untyped-def]
            total = 0
            for f, own, y in chunks():
                leverage = ((inverse @ f) * f).sum(axis=0)[:, None]
                total += tally((f.T @ (inverse @ cross) - leverage * y) / (1 - leverage), own, cross[-1])
            return total

        curves = [calibrate(t, cross[-1]) for t in site.sum("calibration", lambda: [left_out(i) for i in inverses])]
        shares = blend_weights(curves)
        weights = sum(s * c.slope * i @ cross for s, c, i in zip(shares, curves, inverses, strict=True))
        offsets = shares @ np.array([curve.offsets for curve in curves])
        return Layer(weights[:-1].T.astype(np.float32), (weights[-1] + offsets).astype(np.float32))

    outputs = site.together(*(partial(head, target) for target in range(len(task.schema.targets))))
    return RVFLPredictor(settings.inputs, backbone, units, outputs)
