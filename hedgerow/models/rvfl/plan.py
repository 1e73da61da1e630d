"""The size of the default model, and what fitting it costs. Both follow from totals, so all sites agree."""

import math
from dataclasses import dataclass

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.features import MOST_STEP_BINS, steps_of
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.rvfl.settings import ROUNDS_FOR_TREES, RVFLSettings
from hedgerow.outcomes import kind_of
from hedgerow.regression.ridge import NUMBER_BYTES, cost_of_ridge
from hedgerow.trees.plan import forecast

FEWEST_WAVES, MOST_WAVES, WAVES_PER_ROOT_LABEL = 32, 512, 11
MOST_RAMPS, RAMPS_PER_NUMBER, LABELS_PER_RAMP = 256, 4, 5
# On fewer such labels, trees add little to the model and much to what a partner can read. Noise makes them need more.
INFORMATIVE_FOR_TREES, INFORMATIVE_FOR_NOISY_TREES = 500, 1200
INFORMATIVE_FOR_TUNING, MANY_INFORMATIVE = 60, 500  # from the first, waves may be tuned, and from the second at length
HELD_OUT_LABELS, HELD_OUT_SHARES = 3000, (0.03, 0.2)
SMALL_LABELS, SMALL_STEPS, LARGE_STEPS = 1000, 8, 12
LAST_STEPS, LONG_LAST_STEPS = 4, 2  # on all the rows. On a long table they are costly, and hold little noise.
FIRST_STEPS, TUNED_STEPS = 6, 24  # before the waves may be drawn again, and after
MOST_TUNED_TARGETS = 4
INFORMATIVE_FOR_A_PAIR = 10  # labels, so that the sum of pairs says little of any one
FIRST_WAVES = 224  # are enough to show whether more would pay
LONG_TABLE = 40_000  # labels. On more, further rounds cost little beside the rows, and a faint pattern is worth them.
BLEND_ROUNDS = 2
MOST_FACTORS = 32
GROUP_ROUNDS = 2  # which count the labelled groups, and then all of them


@dataclass(frozen=True)
class Plan:
    """The budget of a run's fits.

    Attributes
    ----------
    settings
        The run's, with the autoencoders narrowed if a site caps the features.
    ramps
        The most ramps along the numbers.
    first_waves, waves
        The number of random features at first, and if they are drawn again.
    held_out
        The share of a fit's rows that choose the blend and stop the trees. With none, there are no trees.
    steps, last_steps
        The most gradients without the held-out rows, or on a sample of a long table, and then with all the rows.
    tuned_steps
        The most gradients on waves that are drawn again. With none, they never are.
    has_pairs
        Whether the sites first look for pairs of numbers that act together.
    tree_rounds
        The trees' most rounds.
    """

    settings: RVFLSettings
    ramps: int
    first_waves: int
    waves: int
    held_out: float
    steps: int
    last_steps: int
    tuned_steps: int
    has_pairs: bool
    tree_rounds: int

    @staticmethod
    def of(schema: Schema, settings: RVFLSettings, group_size: float = 1.0, is_noisy: bool = False) -> "Plan":
        """Size the model by the labels that tell the most, such as those outside the commonest class.

        A group's labels weigh as one, so they are counted in groups of `group_size`.
        """
        informative = max((kind_of(schema).informative(target) for target in schema.targets), default=0)
        labels = max((target.labelled for target in schema.targets), default=0)
        informative, labels = round(informative / group_size), round(labels / group_size)
        ramps = min(max(informative // LABELS_PER_RAMP, RAMPS_PER_NUMBER * len(schema.numeric)), MOST_RAMPS)
        waves = settings.features
        if waves is None:
            waves = min(max(int(WAVES_PER_ROOT_LABEL * max(informative, 0) ** 0.5), FEWEST_WAVES), MOST_WAVES)
        if schema.most_features is not None:
            spare = schema.most_features - len(input_names(schema)) - 1
            settings = _narrowed(settings, spare // 4)
            ramps = min(ramps, (spare - code_count(settings)) // 2)
            waves = min(waves, spare - code_count(settings) - ramps)
        ramps = ramps if waves else 0
        rounds = settings.rounds - settings.layers - 1  # those that are left for gradients
        for_trees = INFORMATIVE_FOR_NOISY_TREES if is_noisy else INFORMATIVE_FOR_TREES
        has_trees = informative >= for_trees if settings.trees is None else settings.trees
        most_tuned = TUNED_STEPS if informative >= MANY_INFORMATIVE else LARGE_STEPS
        has_trees = has_trees and rounds >= ROUNDS_FOR_TREES
        last = LONG_LAST_STEPS if labels >= LONG_TABLE and rounds >= ROUNDS_FOR_TREES else LAST_STEPS * has_trees
        rounds -= last + BLEND_ROUNDS * has_trees
        tuned = min(rounds - FIRST_STEPS - 2, most_tuned)
        may_tune = waves and informative >= INFORMATIVE_FOR_TUNING and len(schema.targets) <= MOST_TUNED_TARGETS
        tuned = tuned if may_tune and tuned >= LARGE_STEPS else 0
        pairs = tuned > LARGE_STEPS and 0 < pairs_of(schema) <= informative / INFORMATIVE_FOR_A_PAIR
        first = min(waves, FIRST_WAVES) if tuned and settings.features is None and labels < LONG_TABLE else waves
        steps = max(min(SMALL_STEPS if labels < SMALL_LABELS and not has_trees else LARGE_STEPS, rounds), 1)
        least, most = HELD_OUT_SHARES
        held_out = min(max(HELD_OUT_LABELS / max(labels, 1), least), most) * has_trees
        tree_rounds = (settings.rounds - BLEND_ROUNDS) * has_trees
        return Plan(settings, ramps, first, waves, held_out, steps, last, tuned, pairs, tree_rounds)

    @property
    def is_small(self) -> bool:
        """Whether the labels are too few for trees, and for tuning at length."""
        return not self.held_out and self.tuned_steps <= LARGE_STEPS

    def has_factors(self, schema: Schema) -> bool:
        """Say whether to seek factors among the unlabelled rows. Many labels need none.

        They pay only for classes. For numbers, counts and follow-up times they added nothing, or did a little harm.
        """
        has_room = self.settings.inputs == "ranked" and schema.most_features is None
        return self.is_small and has_room and kind_of(schema).has_levels and schema.has_many_unlabelled


def pairs_of(schema: Schema) -> int:
    """How many entries the sums of pairs have, in one fit of every target."""
    outputs = sum(kind_of(schema).guarded(target).outputs for target in schema.targets)
    return outputs * math.comb(len(schema.numeric), 2)


def code_count(settings: RVFLSettings) -> int:
    """How many of the autoencoders' codes the head reads."""
    return settings.width * (settings.layers if settings.connections == "dense" else min(settings.layers, 1))


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits, which stop once they no longer gain."""
    plan, inputs = Plan.of(schema, settings, is_noisy=settings.perturb), inputs_of(schema, settings.inputs)
    settings, steps = plan.settings, plan.steps + plan.last_steps
    backbone = min(len(inputs.names), MOST_DIRECT) + code_count(settings)
    layer = NUMBER_BYTES * (settings.width + 1) * (backbone + settings.width)
    width = backbone + len(steps_of(inputs, plan.ramps)) + (MOST_FACTORS + 1) * plan.has_factors(schema)
    network, for_network = cost_of_ridge(schema, width + plan.first_waves, fits, steps), settings.layers + 1 + steps
    sent, largest = settings.layers * layer + network.bytes_per_site, max(layer, network.largest_message)
    if plan.has_factors(schema):  # their sum shares the first autoencoder's round
        moments = NUMBER_BYTES * math.comb(min(inputs.first_line, MOST_DIRECT) + 2, 2)
        sent, largest, for_network = sent + moments, max(largest, layer + moments), for_network + (not settings.layers)
    if plan.tuned_steps:  # every fit may then have a Gram matrix of its own
        most_ramps = min(plan.ramps, len(steps_of(inputs, MOST_STEP_BINS * inputs.numbers)))
        tuned = cost_of_ridge(schema, backbone + most_ramps + plan.waves, 1, plan.tuned_steps + plan.last_steps)
        sent, largest = sent + fits * tuned.bytes_per_site, max(largest, fits * tuned.largest_message)
        sent += plan.has_pairs * fits * NUMBER_BYTES * (pairs_of(schema) + len(schema.targets))
        for_network += FIRST_STEPS + 1 + plan.has_pairs + plan.tuned_steps - plan.steps
    trees = [forecast(schema, target, plan.tree_rounds) for target in range(len(schema.targets)) if plan.held_out]
    for_both = max([for_network, *(each.rounds for each in trees)]) + BLEND_ROUNDS * bool(trees)
    return Cost(
        for_both + network.rounds - steps - 1 + GROUP_ROUNDS * (settings.group is not None),
        sent + fits * sum(each.bytes_per_site for each in trees),
        largest + fits * sum(each.largest_message for each in trees),
    )


def _narrowed(settings: RVFLSettings, most_codes: int) -> RVFLSettings:
    if not settings.layers:
        return settings
    width = min(settings.width, most_codes * settings.width // code_count(settings))
    return settings.model_copy(update={"width": width} if width > 0 else {"layers": 0})
