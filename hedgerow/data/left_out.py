"""Why a run does not use a column of the files.

Code decides by a `LeftOut`'s cause, and a saved model stores that cause. The sentence is made only when it is shown.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Literal

from hedgerow.storage.records import record

Cause = Literal[
    "ignored",
    "empty",
    "identifier",
    "repeated_identifier",
    "free_text",
    "rare_values",
    "few_values",
    "constant",
    "nearly_constant",
    "narrow_range",  # only in stored models
    "no_range",
    "no_room",  # only in stored models, since a run whose columns do not fit is refused
]

_SENTENCES: dict[Cause, str] = {
    "ignored": "--ignore names it",
    "empty": "it is empty",
    "identifier": "it is an identifier",
    "repeated_identifier": "it is an identifier that repeats",
    "free_text": "its values are identifiers or free text",
    "rare_values": "its values are identifiers or free text, or too rare for min-category-count={floor}",
    "few_values": "it has fewer values than min-category-count={floor}",
    "constant": "it is constant",
    "nearly_constant": "it is constant, but for fewer rows than min-category-count={floor}",
    "narrow_range": "it is constant, or varies too little for its rows to show",
    "no_range": "the codebook gives it no range, and the noise hides its values",
    "no_room": "max-features-per-row leaves no room for it",
}
_MOST_LISTED = 5  # enough to show the pattern, in a message of a few lines


@record(stored="LeftOut")
class LeftOut:
    """Why a column is left out. `str` gives it as a sentence.

    Attributes
    ----------
    cause
        What is the matter with the column.
    floor
        The floor that the column fell under, or None if the floor played no part.

    Examples
    --------
    >>> print(LeftOut("few_values", floor=3))
    it has fewer values than min-category-count=3
    """

    cause: Cause
    floor: int | None = None

    @property
    def is_constant(self) -> bool:
        """Whether the counts show only one value in the column."""
        return self.cause in ("constant", "nearly_constant", "narrow_range")

    @property
    def is_free_text(self) -> bool:
        """Whether the counts show values that are too many, or too rare, to be categories."""
        return self.cause in ("free_text", "rare_values")

    @property
    def is_under_floor(self) -> bool:
        """Whether a lower floor might have kept the column."""
        return self.floor is not None

    def __str__(self) -> str:
        return _SENTENCES[self.cause].format(floor=self.floor)


def list_left_out(left_out: Mapping[str, LeftOut]) -> str:
    """Name the first few columns with their causes, as sentences that continue a refusal."""
    return "".join(f" {name!r}: {why}." for name, why in islice(left_out.items(), _MOST_LISTED))
