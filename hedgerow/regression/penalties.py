"""The penalties of a ridge regression, which follow the evidence (MacKay, 1992).

A prior variance moves until the weights are as large as that prior, the sampling and the noise would make them.
"""

import numpy as np

from hedgerow.storage.records import Floats, Integers, record

# The evidence that it takes, in degrees of freedom, to move a variance by a factor of e from its prior.
BLOCK_STIFFNESS, COLUMN_STIFFNESS = 1.0, 2.0
MOST_GROWTH = 2.5  # of a variance in one step


@record
class Layout:
    """The features of a regression, which end with the intercept's 1.

    Attributes
    ----------
    means, variances
        Each feature's, over all the sites' rows. The regression reads the features less their means.
    blocks, columns
        Each feature's block, and its column of the table or -1. Each has a factor on the feature's prior variance.
    priors
        Each feature's prior variance before any label is read, for a target with one output.
    """

    means: Floats
    variances: Floats
    blocks: Integers
    columns: Integers
    priors: Floats


@record
class Penalties:
    """The logarithms of what the evidence multiplies the prior variances by, for the `blocks` and for the `columns`."""

    blocks: Floats
    columns: Floats

    @staticmethod
    def start(layout: Layout) -> "Penalties":
        """Start from the priors."""
        return Penalties(np.zeros(layout.blocks.max() + 1), np.zeros(layout.columns.max() + 2))

    def variances(self, layout: Layout) -> Floats:
        """Give each feature's prior variance, for a target with one output.

        The intercept leaves the null model's only as far as the scores spread, so the noise cannot carry it away.
        """
        variances = (layout.priors * np.exp(self.blocks[layout.blocks] + self.columns[layout.columns]))[:-1]
        return np.append(variances, layout.priors[-1] + variances @ layout.variances[:-1])

    def moved(self, layout: Layout, seen: Floats, expected: Floats, share: float) -> "Penalties":
        """Take this share of a step, from each feature's squared weights as they are `seen` and `expected`."""
        blocks = _step(self.blocks, layout.blocks, seen, expected, BLOCK_STIFFNESS)
        columns = _step(self.columns, layout.columns, seen, expected * np.exp(blocks)[layout.blocks], COLUMN_STIFFNESS)
        return Penalties(self.blocks + share * blocks, self.columns + share * columns)


def _step(factors: Floats, places: Integers, seen: Floats, expected: Floats, stiffness: float) -> Floats:
    """One fixed-point step on logarithmic factors, under a normal prior. The last, which has the intercept, stays."""
    places = places % len(factors)
    ups = np.bincount(places, seen, len(factors)) + stiffness * (1 + np.maximum(-factors, 0))
    downs = np.bincount(places, expected, len(factors)) + stiffness * (1 + np.maximum(factors, 0))
    return np.append(np.log(np.clip(ups / downs, 1 / MOST_GROWTH, MOST_GROWTH))[:-1], 0)
