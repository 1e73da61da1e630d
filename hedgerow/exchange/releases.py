"""The declaration that goes with everything that leaves a site."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

Kind = Literal["counts", "moments", "weights", "names", "own figures", "status"]
Part = Literal["all", "training", "held out"]

# The standard deviation of a working total's noise, in what one row adds to an entry.
NOISE_PER_ROW = 2.0
_LARGEST_DRAW = 9  # in standard deviations, from a uniform number of 52 bits


@dataclass(frozen=True)
class Release:
    """What a payload is. The site's gate applies its policy by this declaration, and sends nothing that lacks one.

    Attributes
    ----------
    tag
        A few words for the ledger and the progress line, the same at every site.
    kind
        `counts` of rows, `moments` (sums of values, products, losses or gradients) and a model's `weights` can only be
        combined with the other sites', never gathered. `names` are those of columns, categories and classes.
        `own figures` describe this one site, and are withheld if its policy says so. `status` holds no figure of its.
    per_row, repeats
        These make a sum a *working total*, to which the gate adds noise. `per_row` is what one row adds to an entry
        that it touches, as a root mean square, and the code that makes the term must clip its rows to that. With
        `--group` it is what one group adds. `repeats` is how many entries of the run say nearly the same of a row, as
        those of steps, folds and penalties do, so that a reader could average their noise away.
    exact
        Why the payload may leave without noise, in a few words: it is a *result total*, which holds little more than a
        published figure shows, or it is not made from the rows. A sum that declares neither this nor `per_row` leaves
        only a site whose policy does not have `require-noise`.
    bound
        A promise, the same at every site, that no entry of a site's term is larger, before any noise. It halves the
        cost of masking floats.
    sensitivity, budget_share
        Under differential privacy: the Euclidean length to which the site clips what one row adds, and the share of the
        run's privacy loss that this sum spends. The site then sends nothing that lacks them.
    part
        Under differential privacy: the people whose rows the site adds up. No one is both trained on and held out, so
        one sum over the latter costs nothing, up to what the sums over the former have cost.

    Examples
    --------
    >>> from hedgerow.extend import Site
    >>> Site.alone("north").sum(Release("rows", "counts", per_row=1), 120)
    120
    """

    tag: str
    kind: Kind
    _: KW_ONLY
    per_row: float | None = None
    repeats: float = 1
    exact: str = ""
    bound: float | None = None
    sensitivity: float | None = None
    budget_share: float | None = None
    part: Part = "all"

    @property
    def noise(self) -> float:
        """The standard deviation of the noise on each entry of the total, in a run that adds noise."""
        return NOISE_PER_ROW * (self.per_row or 0) * math.sqrt(max(self.repeats, 1))

    @property
    def noisy_bound(self) -> float | None:
        """The `bound`, with room for the largest noise that can be drawn."""
        return None if self.bound is None else self.bound + _LARGEST_DRAW * self.noise
