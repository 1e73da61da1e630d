"""The declaration that goes with everything that leaves a site."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

Kind = Literal["counts", "moments", "weights", "names", "own figures", "status"]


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
    bound
        A promise, the same at every site, that no entry of a site's term is larger. It halves the cost of masking
        floats.
    sensitivity, budget_share
        Under differential privacy: the Euclidean length to which the site clips what one row adds, and the share of the
        run's privacy loss that this sum spends. The site then sends nothing that lacks them.

    Examples
    --------
    >>> from hedgerow.extend import Site
    >>> Site.alone("north").sum(Release("rows", "counts"), 120)
    120
    """

    tag: str
    kind: Kind
    _: KW_ONLY
    bound: float | None = None
    sensitivity: float | None = None
    budget_share: float | None = None
