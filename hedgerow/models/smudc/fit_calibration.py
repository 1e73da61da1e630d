"""Turn pair scores into log odds, by one sum of the log-loss over a grid."""

from collections.abc import Callable, Iterator

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.pairs import Pairs, couple
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import Floats, Integers

SLOPES = 2.0 ** np.arange(-3, 4.6, 0.5)
PRIOR_WEIGHTS = np.linspace(-0.5, 1, 7)
USUAL_SLOPE = 2.0
PIECE = 2**16  # scores that are tried under all the slopes at once


def calibrate(
    site: Site, pairs: Pairs, counts: Floats, held_out: Callable[[], Iterator[tuple[Floats, Integers]]]
) -> tuple[Floats, Floats]:
    """Each pair's slope and offset. A target's log odds are a slope times the score, plus a share of the prior odds.

    `counts` are the classes' labelled rows, and `held_out` yields scores and the labels that they did not see. With no
    signal, the least slope and the whole prior win, and the model predicts the commonest class.
    """
    prior = np.log((counts[pairs.first] + 0.5) / (counts[pairs.second] + 0.5))
    seen = pairs.contested(counts)  # a class without labels has only its prior, which is half a row

    def losses(scores: Floats, labels: Integers) -> tuple[Floats]:
        table = np.zeros((len(pairs.classes), len(SLOPES), len(PRIOR_WEIGHTS)))
        for target, (own, classes) in enumerate(zip(pairs.of_target, pairs.classes, strict=True)):
            rows = labels[:, target] >= 0
            known, truth = scores[rows, own] * seen[own], labels[rows, target]
            for place, weight in enumerate(PRIOR_WEIGHTS):
                offsets = np.where(seen[own], weight, 1.0) * prior[own]
                probabilities = couple(SLOPES[:, None, None] * known + offsets, classes)
                table[target, :, place] = -np.log(probabilities[:, np.arange(len(truth)), truth]).sum(axis=1)
        return (table,)

    def pieces() -> Iterator[tuple[Floats, Integers]]:
        for scores, labels in held_out():
            count = 1 + scores.size // PIECE
            yield from zip(np.array_split(scores, count), np.array_split(labels, count), strict=True)

    (table,) = site.sum(Release("calibration", "moments"), lambda: add_up(losses(*piece) for piece in pieces()))
    # A weak prior, which decides when the labels are few or perfectly separated.
    table = table + 2 * np.log(SLOPES / USUAL_SLOPE)[:, None] ** 2 + (PRIOR_WEIGHTS - 0.5) ** 2
    best = np.round(table, 6).reshape(len(table), -1).argmin(axis=1)
    slope, weight = np.unravel_index(best[pairs.target], table.shape[1:])
    return np.where(seen, SLOPES[slope], 0.0), np.where(seen, PRIOR_WEIGHTS[weight], 1.0) * prior
