"""How large a model a table gets, its cost and its description. All follow from the schema, so all sites agree."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.models.base import Cost
from hedgerow.models.calibration import EDGES
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.features import steps_of
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.rules import CANDIDATES, FINE_BINS, PARENTS, cuts_of
from hedgerow.models.rvfl.settings import RVFLSettings

MOST_HEADS = 4
MOST_FEATURES = 1792
LABELS_FOR_SEARCH_ROUNDS = (15, 80, 140, 200)
SAMPLE_ROWS = 4000
SAMPLE_MINORITY = 300
MOST_SEARCH_FEATURES = 160
LANDMARKS = 320
FEW_LABELS = 5000
FEWEST_UNLABELLED, UNLABELLED_SAMPLE_ROWS = 30, 6000
POOL = 160
FINAL_POOL = 96
PAPER_PENALTIES = np.array([0.01, 0.1, 1, 10, 100])
# The part of a candidate that is a fit on the kernel alone.
KERNEL_SHARES = np.array([0, 0.3, 0.6])
NUMBER_BYTES = 8


@dataclass(frozen=True)
class Plan:
    """One head's targets and budget.

    `sample` is the share of its labelled rows that the search and the calibration read, and `unlabelled_sample` the
    share of the others that self-training reads. `pool` and `final_pool` are the most rules that the search and the
    classifier read.
    """

    targets: tuple[int, ...]
    classes: list[int]
    features: int
    landmarks: int
    search_features: int
    search_rounds: int
    sample: float
    unlabelled_sample: float
    pool: int
    final_pool: int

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
    pool = POOL
    if schema.most_features is not None:
        room = _spare_features(schema) - _codes(within_cap(schema, settings))
        landmarks, pool = min(landmarks, room // 4), min(POOL, room // 4)
        features, sample = min(features, (room - landmarks - pool) * 2 // 3), 1.0  # steps add half as many again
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
        pool,
        min(pool, FINAL_POOL),
    )


def within_cap(schema: Schema, settings: RVFLSettings) -> RVFLSettings:
    """Under a cap on the features, the autoencoders get at most a quarter of what the inputs leave."""
    if schema.most_features is None or not settings.layers:
        return settings
    width = min(settings.width, _spare_features(schema) // 4 * settings.width // _codes(settings))
    return settings.model_copy(update={"width": width} if width else {"layers": 0})


def _spare_features(schema: Schema) -> int:
    return (schema.most_features or 0) - len(input_names(schema)) - 1


def _codes(settings: RVFLSettings) -> int:
    return settings.width * (settings.layers if settings.connections == "dense" else min(settings.layers, 1))


def _is_varied(schema: Schema) -> bool:
    """Equal rows are sampled together, so a table that can hold only a few different rows must be read whole."""
    values = [len(c.knots) + 1 for c in schema.numeric] + [len(c.levels) + 1 for c in schema.categorical]
    return math.prod(values) > 10 * SAMPLE_ROWS


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """An upper estimate: the pool of rules may not fill, and ADMM may stop early."""
    inputs, budgets = inputs_of(schema, settings.inputs), plans(schema, settings)
    link = min(len(inputs.names), MOST_DIRECT)
    codes = _codes(settings := within_cap(schema, settings))
    layer = settings.width * (link + codes + settings.width)
    landmarks = max(plan.landmarks for plan in budgets)
    covariance = (link + 1) * (link + 2) // 2 if landmarks else 0
    searching, solving, self_training = [], [], 0
    for plan in budgets:
        classes = sum(plan.classes)
        size = link + plan.search_features + len(steps_of(inputs, plan.search_features)) + plan.pool + 1
        trial = (3 if fits > 1 else 2) * PARENTS * (min(CANDIDATES, len(cuts_of(inputs, FINE_BINS).column)) + 2)
        searching.append(fits * (size * (size // 2 + 1 + classes) + trial) * (plan.search_rounds > 0))
        size = link + codes + landmarks + plan.features + len(steps_of(inputs, plan.features)) + 1
        size += plan.final_pool * (plan.search_rounds > 0)
        per_feature = size // 2 + 1 + classes if settings.solver == "exact" else 2 * len(PAPER_PENALTIES) * classes
        solving.append(fits * size * per_feature)
        size = (landmarks + classes + 1) * (plan.unlabelled_sample > 0)
        self_training += fits * size * (size // 2 + 1 + classes)
    candidates = len(PAPER_PENALTIES) * (len(KERNEL_SHARES) if landmarks else 1)
    finishing = fits * len(schema.targets) * candidates * 2 * len(EDGES) + self_training
    steps = 1 if settings.solver == "exact" else settings.admm_steps + 1
    rounds = max(settings.layers * steps, *(plan.search_rounds or plan.features > 0 for plan in budgets)) + steps + 1
    searched = sum(plan.search_rounds * size for plan, size in zip(budgets, searching, strict=True))
    total = steps * (settings.layers * layer + sum(solving)) + covariance + searched + finishing
    largest = max(layer + covariance + sum(searching), sum(solving), finishing)
    return Cost(rounds, NUMBER_BYTES * total, NUMBER_BYTES * largest)


def describe(settings: RVFLSettings, budgets: list[Plan], heads: tuple[Head, ...]) -> str:
    """The sentences for the report's methods paragraph."""
    features, rounds = max(plan.features for plan in budgets), max(plan.search_rounds for plan in budgets)
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = f"{settings.layers} sparse autoencoder layer{'s' * (settings.layers > 1)}"
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if landmarks := max(plan.landmarks for plan in budgets):
        read.append(f"a kernel on {landmarks} random landmarks, shaped by the covariance of all rows")
    if features:
        read.append(
            f"a piecewise-linear encoding of the numbers, as far as the budget allowed; {features} random features"
        )
    sentences = [f"The classifier was D-sdRVFL, a ridge regression on one-hot labels, which read {'; '.join(read)}."]
    if rounds:
        kept = sum(len(head.features.rules) for head in heads)
        sentences.append(
            f"A search of {rounds} rounds on the training labels weighted the columns; grown rules kept: {kept}."
        )
    if len(budgets) < sum(len(plan.targets) for plan in budgets):
        sentences.append(f"The targets shared {len(budgets)} sets of features.")
    if settings.solver == "exact":
        sentences.append("The weights were solved from Gram matrices summed over the sites.")
    else:
        sentences.append(
            f"The weights were found by ADMM over {settings.sum} sums, in at most {settings.admm_steps} steps a solve."
        )
    if any(plan.unlabelled_sample for plan in budgets):
        sentences.append("One step of self-training moved the scores towards the unlabelled rows' predicted labels.")
    unit = "one" if settings.group is None else "group"
    unseen = f"leave-{unit}-out scores" if settings.solver == "exact" else "a held-out inner fold"
    chosen = (
        "The penalty and the calibration were"
        if settings.penalty is None
        else f"The penalty was {settings.penalty:g}, and the calibration was"
    )
    return " ".join([*sentences, f"{chosen} chosen by log-loss on {unseen}."])
