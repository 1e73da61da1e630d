"""How large a table dSMUDC takes, and what it will cost."""

import math

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.models.smudc.fit import solvers, unlabelled
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.settings import SMUDCSettings

MOST_CLASSES = 30
MOST_PAIRS = 2000
MOST_INPUTS = 2048
ROWS_PER_NOISY_CELL = 12
# About what each target sends to choose its penalty, and to be calibrated.
PENALTY_NUMBERS, CALIBRATION_NUMBERS = 16, 32


def check_limits(schema: Schema) -> None:
    """Refuse, before any exchange, a table whose pairs or inputs are too many."""
    for target in schema.targets:
        classes = len(target.classes)
        if classes > MOST_CLASSES:
            raise BadInput(
                f"The target {target.name!r} has {classes} classes, or {math.comb(classes, 2):,} pairs, and smudc "
                f"takes at most {MOST_CLASSES} classes. Merge some with --recode, or use --method rvfl."
            )
    pairs = Pairs.of(schema).count
    if pairs > MOST_PAIRS:
        raise BadInput(
            f"The targets have {pairs:,} pairs of classes in all, and smudc takes at most {MOST_PAIRS:,}. "
            "Train on fewer targets at a time, or use --method rvfl."
        )
    inputs = len(input_names(schema))
    if inputs > MOST_INPUTS:
        raise BadInput(
            f"The columns and their categories make {inputs:,} inputs, and smudc takes at most {MOST_INPUTS:,}. "
            "Leave some out with --ignore, or use --method rvfl."
        )


def cost(schema: Schema, settings: SMUDCSettings, fits: int) -> Cost:
    """Gives the cost of a usual run of this many fits. It refuses what `fit` would refuse."""
    check_limits(schema)
    unlabelled.column_deviations(schema, settings)
    inputs, cells = len(input_names(schema)), unlabelled.count_centres(schema, settings)
    if settings.perturb:  # a cell whose count could be noise is dropped
        cells = max(min(cells, schema.rows // ROWS_PER_NOISY_CELL), 1)
    raw_features = settings.scales * cells + inputs + 1
    population = 4 * inputs**2
    lloyd_step = [cells, cells * (2 * inputs + 1)]
    feature_moments = _triangle(raw_features) + cells * raw_features
    messages = [population, *lloyd_step * unlabelled.LLOYD_STEPS, feature_moments]
    if settings.preset == "paper":
        fits *= 2  # each has a second, which holds out labels to calibrate
    messages += [fits * size for size in _messages_of_a_fit(schema, settings, inputs, cells)]
    return Cost(len(messages), 8 * sum(messages), 8 * max(messages))


def _messages_of_a_fit(schema: Schema, settings: SMUDCSettings, inputs: int, cells: int) -> list[int]:
    """How many numbers one fit sends in each exchange: before its solver, within it, and to calibrate."""
    pairs, kernels, steps = Pairs.of(schema), settings.scales * cells, solvers.count_steps(settings)
    if settings.preset == "paper":
        width = kernels + 1
        start = [cells * sum(pairs.classes)]
    else:
        width = 1 + min(min(unlabelled.most_kernel_axes(cells), kernels) + inputs, unlabelled.most_features(schema))
        targets = len(pairs.classes)
        start = [_triangle(width) * targets + width * sum(pairs.classes), PENALTY_NUMBERS * targets]
    if settings.solver == "diffusion":
        steps += 2  # the covers, and the mean weights
    return [*start, *[width * pairs.count] * steps, CALIBRATION_NUMBERS * len(pairs.classes)]


def _triangle(size: int) -> int:
    return size * (size + 1) // 2
