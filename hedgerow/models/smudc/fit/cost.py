"""How large a table dSMUDC takes, and what it will cost."""

import math

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.models.smudc.fit import paper, solvers, unlabelled
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.settings import SMUDCSettings

MOST_CLASSES = 30
MOST_PAIRS = 2000
MOST_INPUTS = 2048
ROWS_PER_NOISY_CELL = 12
USUAL_STEPS = {"newton": 4, "diffusion": 42}
NOISY_STEPS = {"newton": solvers.NOISY_STEPS, "diffusion": solvers.NOISY_HOPS}
# About what each target sends to choose its penalty, and to be calibrated.
PENALTY_NUMBERS, CALIBRATION_NUMBERS = 32, 128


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
    pairs, solver = Pairs.of(schema), settings.solver
    usual = (NOISY_STEPS if settings.perturb else USUAL_STEPS)[solver]
    steps = (settings.steps or usual) if settings.perturb else min(settings.steps or usual, usual)
    kernels = settings.scales * cells
    if settings.preset == "paper":
        width = kernels + 1
        start = [cells * sum(pairs.classes)]
        hops = [width * pairs.count] * ((settings.steps or paper.HOPS) + 2)
    else:
        width = 1 + min(min(unlabelled.most_kernel_axes(cells), kernels) + inputs, unlabelled.most_features(schema))
        grams = len(pairs.classes) if settings.perturb else sum(pairs.classes)
        start = [_triangle(width) * grams + width * sum(pairs.classes), PENALTY_NUMBERS * len(pairs.classes)]
        checks = 0 if settings.perturb else math.ceil(steps / solvers.HOPS_PER_CHECK)
        hops = [width * pairs.count] * (steps + 2) + [2 * width * pairs.count] * checks
    hessian = 0 if settings.perturb else _triangle(width)
    summed_steps = [(hessian + width) * pairs.count] * steps
    return [*start, *(summed_steps if solver == "newton" else hops), CALIBRATION_NUMBERS * len(pairs.classes)]


def _triangle(size: int) -> int:
    return size * (size + 1) // 2
