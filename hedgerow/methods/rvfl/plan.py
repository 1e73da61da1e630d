"""How large a model a table gets. Every choice follows from the schema, so all sites make the same one."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.settings.rvfl import RVFLSettings

MOST_HEADS = 4
MOST_FEATURES = 1792
LABELS_FOR_SEARCH_ROUNDS = (15, 80, 140, 200)
SAMPLE_ROWS = 4000
SAMPLE_MINORITY = 300
MOST_SEARCH_FEATURES = 160
LANDMARKS = 320
FEW_LABELS = 5000
FEWEST_UNLABELLED, UNLABELLED_SAMPLE_ROWS = 30, 6000


@dataclass(frozen=True)
class Plan:
    """One head's targets and budget.

    `sample` is the share of its labelled rows that the search and the calibration read, and `unlabelled_sample` the
    share of the others that self-training reads.
    """

    targets: tuple[int, ...]
    classes: list[int]
    features: int
    landmarks: int
    search_features: int
    search_rounds: int
    sample: float
    unlabelled_sample: float

    @property
    def slices(self) -> list[slice]:
        """Where each target's classes lie among the head's scores."""
        return [slice(*ends) for ends in pairwise(accumulate(self.classes, initial=0))]


def plans(schema: Schema, settings: RVFLSettings) -> list[Plan]:
    """A head for each target. Past `MOST_HEADS`, targets with about as many labels share one."""
    order = np.argsort([target.counts.sum() for target in schema.targets], kind="stable")
    parts = np.array_split(order, min(len(order), MOST_HEADS))
    return [_plan(schema, settings, tuple(part.tolist())) for part in parts]


def _plan(schema: Schema, settings: RVFLSettings, targets: tuple[int, ...]) -> Plan:
    counts = [schema.targets[target].counts for target in targets]
    labels, classes = max(int(each.sum()) for each in counts), [len(each) for each in counts]
    features = settings.features
    if features is None:
        # More labels can feed more features, but a table with few columns and classes has no use for them.
        room = max(384, 16 * (len(schema.numeric) + len(schema.categorical)) * max(classes))
        features = int(min(56 * labels**0.4, room, MOST_FEATURES))
    rounds = settings.search_rounds
    if rounds is None:
        rounds = sum(labels >= least for least in LABELS_FOR_SEARCH_ROUNDS) if settings.can_search else 0
    minority = min(max(int(each.sum() - each.max()), 1) for each in counts)
    sample = max(SAMPLE_ROWS / max(labels, 1), SAMPLE_MINORITY * (max(classes) - 1) / minority, 0.05)
    unlabelled = schema.rows - labels
    landmarks = settings.landmarks
    if landmarks is None:
        # The kernel nearly doubles the time, which pays where many classes or unlabelled rows share few labels.
        worthwhile = labels <= FEW_LABELS and (max(classes) > 2 or unlabelled >= max(FEWEST_UNLABELLED, labels / 2))
        landmarks = min(LANDMARKS, 2 * features) if settings.can_search and worthwhile else 0
    self_trains = settings.self_training and landmarks and unlabelled >= FEWEST_UNLABELLED
    varied = _is_varied(schema)
    return Plan(
        targets,
        classes,
        features,
        landmarks,
        min(features // 2, MOST_SEARCH_FEATURES),
        rounds,
        sample if varied else 1.0,
        (UNLABELLED_SAMPLE_ROWS / unlabelled if varied else 1.0) if self_trains else 0.0,
    )


def _is_varied(schema: Schema) -> bool:
    """Equal rows are sampled together, so a table that can hold only a few different rows must be read whole."""
    values = [len(c.knots) + 1 for c in schema.numeric] + [len(c.levels) + 1 for c in schema.categorical]
    return math.prod(values) > 10 * SAMPLE_ROWS
