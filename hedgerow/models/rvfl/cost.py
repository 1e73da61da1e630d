"""Says the most that a fit can send, and batches the targets by that. The search decides how much of it is needed."""

from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.models.rvfl import blending
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.calibration import EDGES
from hedgerow.models.rvfl.features import steps_of
from hedgerow.models.rvfl.inputs import InputEncoding, inputs_of
from hedgerow.models.rvfl.plan import CANDIDATES, PARENTS, Plan, code_count, plans, within_cap
from hedgerow.models.rvfl.ridge import GROUPED_MULTIPLES, MULTIPLES, PAPER_PENALTIES
from hedgerow.models.rvfl.rules import FINE_BINS, cuts_of
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes import kind_of
from hedgerow.regression.intervals import numbers_sent

NUMBER_BYTES = 8
# Targets share their exchanges until one could pass this.
MOST_BATCH_BYTES = 400e6


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits. Features may not pay, and ADMM may stop early."""
    inputs, in_turn = inputs_of(schema, settings.inputs), batches(schema, settings, fits)
    settings, link = within_cap(schema, settings), min(len(inputs.names), MOST_DIRECT)
    layer = settings.width * (link + code_count(settings) + settings.width)
    has_kernel = any(plan.landmarks.most for batch in in_turn for plan in batch)
    covariance = _triangle(link) if has_kernel else 0
    steps = 1 if settings.solver == "exact" else settings.admm_steps + 1
    rounds, total, largest = 0, steps * settings.layers * layer + covariance, 0
    for number, batch in enumerate(in_turn):
        sizes = [_numbers(inputs, settings, plan, fits) for plan in batch]
        searching, solving, finishing = map(sum, zip(*sizes, strict=True))
        searches = [max(plan.search_rounds.most, plan.steps > 0, settings.uses_likelihood) for plan in batch]
        backbone_rounds = settings.layers * steps if number == 0 else 0
        rounds += max(backbone_rounds, *searches) + steps + 1
        total += sum(each * size[0] for each, size in zip(searches, sizes, strict=True)) + steps * solving + finishing
        largest = max(largest, layer + covariance + searching, solving, finishing)
    return Cost(rounds, NUMBER_BYTES * total, NUMBER_BYTES * largest)


def batches(schema: Schema, settings: RVFLSettings, fits: int) -> list[list[Plan]]:
    """Groups the targets that are fitted side by side. That is all of them, unless they are very many."""
    inputs, found, size = inputs_of(schema, settings.inputs), [], MOST_BATCH_BYTES
    for plan in plans(schema, settings):
        own = NUMBER_BYTES * max(_numbers(inputs, settings, plan, fits))
        if size + own > MOST_BATCH_BYTES:
            found.append([plan])
            size = own
        else:
            found[-1].append(plan)
            size += own
    return found


def _numbers(inputs: InputEncoding, settings: RVFLSettings, plan: Plan, fits: int) -> tuple[int, int, int]:
    """What all of one target's fits send in a round of the search, in one of the solver, and in the last."""
    link = min(len(inputs.names), MOST_DIRECT)
    search_steps, steps = (len(steps_of(inputs, count)) for count in (plan.search_steps, plan.steps))
    size = link
    if plan.search_rounds.most > 1:
        size += plan.search_waves.most + search_steps + plan.rules.most
    cuts = min(CANDIDATES.most, len(cuts_of(inputs, FINE_BINS).column)) + 2
    searching = 2 * fits * steps  # the rows on either side of each step
    if plan.search_rounds.most:
        tables = 3 if fits > 1 else 2  # a trial's rows, its residuals and the rows that a fold leaves out
        searching += tables * PARENTS.most * cuts
    if settings.uses_likelihood:
        searching += _triangle(size) + size * plan.classes
    size = link + code_count(settings) + plan.landmarks.most + plan.waves.most + steps + plan.rules.most
    solving = _triangle(size) + size * plan.classes
    if settings.solver == "admm":
        solving = 2 * len(PAPER_PENALTIES) * plan.classes * (size + 1)
    finishing = len(PAPER_PENALTIES) * 2 * len(EDGES)
    if settings.uses_likelihood:
        multiples = MULTIPLES if settings.group is None else GROUPED_MULTIPLES
        family = kind_of(inputs.schema).guarded(inputs.schema.targets[plan.target])
        models = 3 if plan.landmarks.most else 2
        finishing = family.tally_size * len(blending.grid(models, len(multiples))[0])
        if family.has_intervals:
            sizes, residuals = numbers_sent(inputs.schema)
            solving, finishing = solving + sizes, finishing + residuals
    return fits * searching, fits * solving, fits * finishing


def _triangle(features: int) -> int:
    return (features + 1) * (features + 2) // 2
