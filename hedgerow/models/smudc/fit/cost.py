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
USUAL_STEPS = {"newton": 4, "diffusion": 42}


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
    """The cost of a usual run. It refuses what `fit` would refuse."""
    check_limits(schema)
    unlabelled.column_deviations(schema, settings)
    inputs, cells, pairs = len(input_names(schema)), unlabelled.count_centres(schema, settings), Pairs.of(schema)
    raw, solver = settings.scales * cells + inputs + 1, settings.solver_for(bool(settings.masking))
    lloyd = [cells, cells * (2 * inputs + 1)] * unlabelled.LLOYD_STEPS
    messages = [4 * inputs**2, *lloyd, _triangle(raw) + cells * raw]
    steps = min(settings.steps or math.inf, USUAL_STEPS[solver])
    if settings.preset == "paper":
        width, fits = settings.scales * cells + 1, 2 * fits
        each = [cells * sum(pairs.classes)]
        hops = [1, *[width * pairs.count] * ((settings.steps or paper.HOPS) + 1)]
    else:
        width = min(unlabelled.most_kernel_axes(cells) + inputs, raw - 1, unlabelled.most_features(schema)) + 1
        each = [_triangle(width) * sum(pairs.classes), 32 * len(pairs.classes)]
        checks = math.ceil(steps / solvers.HOPS_PER_CHECK)
        hops = [width * pairs.count] * (int(steps) + 2) + [2 * width * pairs.count] * checks
    each += [(_triangle(width) + width) * pairs.count] * int(steps) if solver == "newton" else hops
    messages += [fits * size for size in [*each, 128 * len(pairs.classes)]]
    return Cost(len(messages), 8 * sum(messages), 8 * max(messages))


def _triangle(size: int) -> int:
    return size * (size + 1) // 2
