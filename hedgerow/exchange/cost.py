"""What the exchanges of a fit will cost."""

from typing import NamedTuple


class Cost(NamedTuple):
    """What a method expects to need, known from the schema alone. Bytes are those of unmasked sums.

    Attributes
    ----------
    rounds
        The exchanges that it makes one after another.
    bytes_per_site
        All that one site sends.
    largest_message
        The most that one site sends in one round. A run that would pass `max-message-mb` is refused beforehand.

    Examples
    --------
    One sum of a 30 by 30 matrix, at 8 bytes a number:

    >>> Cost(rounds=1, bytes_per_site=8 * 30 * 30, largest_message=8 * 30 * 30)
    Cost(rounds=1, bytes_per_site=7200, largest_message=7200)
    """

    rounds: int
    bytes_per_site: int
    largest_message: int
