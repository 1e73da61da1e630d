"""Draws a fit's features again, where its first steps found something to learn.

The waves turn to the directions in which they have changed the scores, and to pairs of numbers that act together. The
ramps go to the numbers whose effect bends.
"""

import math
from dataclasses import replace

import numpy as np

from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl.features import draw_waves_along, steps_of
from hedgerow.models.rvfl.inputs import Draws, inputs_of, made_up_inputs
from hedgerow.models.rvfl.plan import LONG_TABLE, Plan
from hedgerow.models.rvfl.predictor import Network
from hedgerow.outcomes import kind_of
from hedgerow.regression.features import bound_of, sampled
from hedgerow.regression.ridge import Fit
from hedgerow.storage.records import Floats

WAVES, RAMPS = 2, 3  # the places of their blocks
# Tuning pays if the waves and pairs are worth so many nats a person, for each unit of the doubt that is left. They are
# credited with a little, so that classes which nearly separate get the further steps too.
WORTH_TUNING, CREDIT = 0.07, 0.008
# Among more columns, the first waves miss most pairs. So they are also credited with a share of the whole score, since
# columns with strong effects of their own tend to act together.
FEW_COLUMNS, SCORE_CREDIT = 5, 0.03
MAIN_SHARE = 0.5  # of the variance of a column's own effect, which counts towards the waves that it gets
LONGEST_INPUTS = 1.5  # a row's root mean square, in the sum of pairs
PAIR_ROWS = 100_000
CLEAR_PAIR = 1.5  # standard errors beyond the largest that chance gives


def find_pairs(fit: Fit, network: Network, repeats: float) -> Floats:
    """Find the pairs of numbers whose product the residuals follow, in one sum, even if neither has an effect alone.

    It gives each product's weight in the scores, as (outputs, numbers, numbers), and 0 where that is not clear.
    `repeats` is above 1 for a fold, whose sum says nearly the same of a label as the other folds' do.
    """
    regression, _, state = fit
    task, inputs = regression.task, inputs_of(regression.task.schema, network.scaling)
    limit, upper = state.limits()[0], np.triu(np.ones((inputs.numbers,) * 2, bool), 1)
    outputs, share = state.guard.outputs, min(PAIR_ROWS / max(task.schema.labels, 1), 1)
    per_row = LONGEST_INPUTS**2 / math.sqrt(outputs)
    bound = bound_of(task, upper.size)
    release = Release(f"{regression.design.name}, pairs", "moments", per_row=per_row, repeats=repeats, bound=bound)

    def own_term() -> tuple[Floats, Floats]:
        rows = regression.read()
        slopes = state.guard.loss(regression.scores(state.weights), rows.labels).gradient / limit
        slopes *= rows.weights * within(np.linalg.norm(slopes, axis=0), 1)
        total, read = np.zeros((outputs, *upper.shape)), np.zeros(1)
        chosen = np.flatnonzero(sampled(task, share)[rows.places])
        for part in np.array_split(chosen, 1 + len(chosen) // inputs.chunk_rows):
            numbers = inputs.encode(task.rows[rows.places[part]])[: inputs.numbers].astype(np.float64)
            numbers *= within(np.sqrt((numbers**2).mean(axis=0)), LONGEST_INPUTS)
            total += (slopes[:, None, part] * numbers) @ numbers.T
            read += rows.weights[part].sum()
        return total[:, upper], read

    total, people = regression.site.sum(release, own_term)
    read = max(people.item(), 1) / state.sizes[0]  # as a share of those of the fit
    error = math.sqrt(read * state.sizes[1] / outputs / limit**2 + regression.site.noise(release) ** 2)
    is_clear = np.abs(total) > error * (math.sqrt(2 * math.log(max(total.size, 1))) + CLEAR_PAIR)
    pairs = np.zeros((outputs, *upper.shape))
    pairs[:, upper] = -total * is_clear * limit / (read * state.sizes[2:, None])
    return pairs + pairs.swapaxes(1, 2)


def pays(fits: list[Fit], pairs: list[Floats]) -> bool:
    """Say whether one mask's targets are likely to gain from features of its own. `pairs` may be empty."""
    schema = fits[0].regression.task.schema
    needed = WORTH_TUNING * min(LONG_TABLE / max(schema.labels, 1), 1)
    of_score = SCORE_CREDIT * (len(schema.numeric) + len(schema.categorical) > FEW_COLUMNS)
    for place, (regression, spectrum, state) in enumerate(fits):
        variances = spectrum.variance_of(state.weights * (regression.layout.blocks == WAVES))
        variances += of_score * spectrum.variance_of(np.pad(state.weights[:, :-1], [(0, 0), (0, 1)]))
        if pairs:
            variances += (pairs[place] ** 2).sum(axis=(1, 2)) / 2
        if variances @ state.curvatures / state.sizes[0] + CREDIT * kind_of(schema).has_levels > needed * state.doubt:
            return True
    return False


def tuned(network: Network, plan: Plan, fits: list[Fit], pairs: list[Floats]) -> Network:
    """Draw one mask's waves and ramps again, from the `fits` and `pairs` of its targets.

    The waves' directions get the covariance of the scores' gradients at made-up rows, as in a recursive feature machine
    (Radhakrishnan et al., 2024).
    """
    layout, old = fits[0].regression.layout, network.features
    inputs = inputs_of(fits[0].regression.task.schema, network.scaling)
    draws, scales = Draws(str(plan.settings.seed)) / "tuned", [fit.state.dispersion**-0.5 for fit in fits]
    weights = np.vstack([fit.state.weights * scale for fit, scale in zip(fits, scales, strict=True)])
    products = [each * scale for own, scale in zip(pairs, scales, strict=False) for each in own]

    made_up, gradients = made_up_inputs(inputs, draws), []
    for place, own in enumerate(weights[:, layout.blocks == WAVES]):
        rows = made_up[:, place % made_up.shape[1] :: len(weights)]  # many scores share the rows out
        gradient = -(np.sin(old.waves(rows)).T * own) @ old.waves.weights
        if products:
            gradient[:, : inputs.numbers] += rows[: inputs.numbers].T @ products[place]
        gradients.append(gradient)

    # A column with an effect of its own is likelier to act with others, in a direction that is not known yet.
    squares, slopes = (weights**2 * layout.variances).sum(axis=0), np.vstack(gradients)
    effects = np.bincount(layout.columns + 1, squares, len(inputs.column_names) + 1)[1:] / len(weights)
    deviations = np.sqrt(MAIN_SHARE * effects / np.bincount(inputs.column, inputs.variances))[inputs.column]
    slopes += deviations * (draws / "main effects").normal(len(slopes), inputs.names)
    waves = draw_waves_along(inputs, slopes, plan.waves, draws)

    # The input itself gives a straight line, so its ramps hold how the effect bends.
    bends = squares[layout.blocks == RAMPS]
    merits = np.bincount(old.steps[:, 0, 0].astype(np.int64), bends, inputs.numbers)
    return replace(network, features=replace(old, waves=waves, steps=steps_of(inputs, plan.ramps, np.sqrt(merits))))
