"""The least and the most that a table's model may have. All follow from the schema, so all sites agree."""

import math
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import INNER_FOLDS

FEWEST_WAVES, USUAL_WAVES, MOST_WAVES = 64, 192, 1000
MOST_STEPS, MOST_SEARCH_STEPS, MINORITY_PER_STEP = 384, 128, 5
# The most products in the full model's Gram matrix, which limits the features of a very long table.
MOST_PRODUCTS = 2e11
SCARCE_LABELS = 250  # for each class but the commonest
MINORITY_FOR_SEARCH_ROUNDS = (0, 36, 72, 108)
SAMPLE_ROWS, MOST_SAMPLE_ROWS, SAMPLE_MINORITY = 4000, 20_000, 300
LEAST_THINNING = 1.5  # a sample of nearly all the rows would differ from them by too few
LEAST_SEARCHED_SHARE = 0.02
LANDMARKS = 200
FEW_LABELS, FEWEST_UNLABELLED = 5000, 30


@dataclass(frozen=True)
class CountRange:
    """A count that lies between `least` and `most`, by how far features pay."""

    least: int
    most: int

    def at(self, growth: float) -> int:
        """The count at this growth, which runs from 0 to 1."""
        return round(min(self.least, self.most) * (1 - growth) + self.most * growth)


PARENTS, CANDIDATES = CountRange(24, 96), CountRange(64, 384)


@dataclass(frozen=True)
class Plan:
    """One target's budget.

    Attributes
    ----------
    target
        Its place in the schema.
    classes
        How many it has. Any other outcome counts as two, since it has one score.
    scarce
        Whether labels are scarce, and unlabelled rows few, so that the model starts small.
    least_share
        The search leaves out inputs that mark under this share of the rows.
    sample
        The share of the labelled rows that the search reads, and the blend too.
    search_rounds, search_waves, search_steps
        The small fits, and the features of each.
    rules
        How many rules a small fit, or the full one, may choose from.
    waves, steps, landmarks
        The features of the full model.
    """

    target: int
    classes: int
    scarce: bool
    least_share: float
    sample: float
    search_rounds: CountRange
    search_waves: CountRange
    search_steps: int
    rules: CountRange
    waves: CountRange
    steps: int
    landmarks: CountRange


def plans(schema: Schema, settings: RVFLSettings) -> list[Plan]:
    """Each target's budget."""
    return [_plan(schema, settings, target) for target in range(len(schema.targets))]


def _plan(schema: Schema, settings: RVFLSettings, target: int) -> Plan:
    labels, (classes, minority) = max(schema.targets[target].labelled, 1), classes_and_minority(schema, target)
    few = labels <= FEW_LABELS and schema.rows - labels >= max(FEWEST_UNLABELLED, labels / 2)
    scarce = minority < SCARCE_LABELS * (classes - 1) and not few
    room = int(math.sqrt(MOST_PRODUCTS / labels))
    if settings.features is None:
        # More labels can feed more features, but a table with few columns and classes has no use for them.
        useful = max(384, 16 * (len(schema.numeric) + len(schema.categorical)) * classes)
        most = int(min(56 * labels**0.4, useful, room / 2, MOST_WAVES, 2 * MOST_WAVES / len(schema.targets) ** 0.5))
        least = FEWEST_WAVES if scarce else max(min(USUAL_WAVES, room // 24), FEWEST_WAVES)
        # Few labels cannot show how far features pay, and a model for them costs little.
        waves = CountRange(most // 2 if few or not settings.can_search else least, most)
    else:
        waves = CountRange(settings.features, settings.features)
    steps = min(max(minority // MINORITY_PER_STEP, 32), MOST_STEPS, room // 3) if waves.most else 0
    landmarks = CountRange(settings.landmarks or 0, settings.landmarks or 0)
    if settings.landmarks is None and settings.can_search and labels <= FEW_LABELS and (few or classes > 2):
        landmarks = CountRange(LANDMARKS if few else 0, min(LANDMARKS, 2 * waves.most))
    rounds = CountRange(settings.search_rounds or 0, settings.search_rounds or 0)
    if settings.search_rounds is None and settings.can_search:
        rounds = CountRange(1, rounds_for(labels * (1 - 1 / max(classes, 2))))
    rules = CountRange(20, 128 if rounds.most else 0)
    rows = max(SAMPLE_ROWS, min(labels / 20, MOST_SAMPLE_ROWS), SAMPLE_MINORITY * (classes - 1) * labels / minority)
    # So many sampled rows are expected in a fold that fewer than the floor is all but impossible.
    enough = (4 * schema.floor + 10) * max(settings.folds or 0, INNER_FOLDS) if schema.floor > 1 else 0
    counts = schema.targets[target].counts if kind_of(schema).has_levels else np.array([minority])
    rows = max(rows, enough * labels / counts[counts > 0].min(initial=labels))
    sample = rows / labels if labels > LEAST_THINNING * rows and _can_sample(schema) else 1.0
    if schema.most_features is not None:
        spare = _spare_features(schema) - code_count(within_cap(schema, settings))
        landmarks, rules = (CountRange(each.least, min(each.most, spare // 4)) for each in (landmarks, rules))
        spare -= landmarks.most + rules.most
        steps = min(steps, spare // 2)
        waves, sample = CountRange(waves.least, min(waves.most, spare - steps)), 1.0
    least_share = max(LEAST_SEARCHED_SHARE, enough / rows if sample < 1 else 0)
    searched = CountRange(32, min(waves.most // 2, 160)), min(steps, max(steps // 2, 32), MOST_SEARCH_STEPS)
    return Plan(target, classes, scarce, least_share, sample, rounds, *searched, rules, waves, steps, landmarks)


def classes_and_minority(schema: Schema, target: int) -> tuple[int, int]:
    """The classes, and the labels outside the commonest. Any other outcome has one score, as two classes do."""
    kind, described = kind_of(schema), schema.targets[target]
    classes = len(described.counts) if kind.has_levels else 2
    return classes, max(kind.informative(described), 1)


def rounds_for(minority: float) -> int:
    """How many small fits the labels outside the commonest class can feed."""
    return sum(minority >= least for least in MINORITY_FOR_SEARCH_ROUNDS)


def within_cap(schema: Schema, settings: RVFLSettings) -> RVFLSettings:
    """Narrows the autoencoders under a cap on the features, to at most a quarter of what the inputs leave."""
    if schema.most_features is None or not settings.layers:
        return settings
    width = min(settings.width, _spare_features(schema) // 4 * settings.width // code_count(settings))
    return settings.model_copy(update={"width": width} if width else {"layers": 0})


def code_count(settings: RVFLSettings) -> int:
    """How many of the autoencoders' codes the classifier reads."""
    return settings.width * (settings.layers if settings.connections == "dense" else min(settings.layers, 1))


def _spare_features(schema: Schema) -> int:
    return (schema.most_features or 0) - len(input_names(schema)) - 1


def _can_sample(schema: Schema) -> bool:
    """Equal rows are sampled together, so a table that can hold only a few different rows must be read whole.

    So must one whose inputs are folded together, since a rare one cannot be left out.
    """
    values = [len(c.knots) + 1 for c in schema.numeric] + [len(c.levels) + 1 for c in schema.categorical]
    return math.prod(values) > 10 * SAMPLE_ROWS and len(input_names(schema)) <= MOST_DIRECT
