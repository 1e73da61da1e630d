"""The two ways in which a command ends without a result."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInput(ValueError):
    """Something that the user must change. The command exits with status 2.

    `private` continues the message with what quotes a site's cells: a deployed site keeps that part to itself.
    """

    def __init__(self, message: str, private: str = "") -> None:
        super().__init__(f"{message} {private}".rstrip())
        self.public = message
        self.private = private

    def about(self, owner: str) -> "BadInput":
        """The same refusal, naming the site or file that it concerns, unless it already does."""
        subject, colon, _ = self.public.partition(": ")
        named = colon and owner in subject
        return self if named else BadInput(f"{owner}: {self.public}", self.private)


class RunFailed(RuntimeError):
    """A run that could not finish. The command exits with status 1."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
