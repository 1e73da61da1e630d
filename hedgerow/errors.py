"""The two errors with which a command ends without a result, and helpers that word their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInput(ValueError):
    """Something that the user must change. The command exits with status 2.

    Parameters
    ----------
    message
        What is wrong, and the way out. It is kept as `public`.
    private
        A continuation that quotes a site's cells. A deployed site keeps this part to itself.
    owner
        The site or file that the refusal is about. `public` then starts with it, and `cause` is the rest.

    Examples
    --------
    >>> error = BadInput("The column 'age' holds text.", "The first is 'old'.")
    >>> error.public
    "The column 'age' holds text."
    >>> print(error)
    The column 'age' holds text. The first is 'old'.
    """

    def __init__(self, message: str, private: str = "", *, owner: str = "") -> None:
        self.public = f"{owner}: {message}" if owner else message
        self.owner, self.cause, self.private = owner, message, private
        super().__init__(f"{self.public} {private}".rstrip())

    def about(self, owner: str) -> "BadInput":
        """Give the same refusal, naming the site or file that it concerns, unless its owner's name has that one."""
        return self if owner in self.owner else BadInput(self.public, self.private, owner=owner)


class PublicRefusal(BadInput):
    """A refusal in reading a file that tells of no single cell, so that a deployed site may pass it on."""


class RunFailed(RuntimeError):
    """A run that could not finish. The command exits with status 1.

    The input was in order, but a site was lost, failed or answered wrongly. The message names that site. A run that has
    an `out` folder can be completed with `resume`.

    Examples
    --------
    >>> from hedgerow.strategies import Graph, TreeSum
    >>> TreeSum(Graph.ring(2), names=["north", "south"]).results()
    Traceback (most recent call last):
    hedgerow.errors.RunFailed: No reply came from site 'north', 'south'.
    """


def policy_refusal(rule: str, reason: str, private: str = "") -> BadInput:
    """Make the error by which a rule of a site's policy refuses a run. A deployed site keeps `private` at home."""
    return BadInput(f"Its policy rule {rule!r} refuses the run: {reason}.", private)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    shown = ", ".join(quoted[:most])
    return f"{shown} and {len(quoted) - most} more" if len(quoted) > most else shown


def suggestion(name: str, known: Iterable[str]) -> str:
    """Give a sentence that offers the nearest known name, or nothing if none is near."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def printable(text: str) -> str:
    r"""Spell out whatever a terminal or a log would act on, in text from elsewhere.

    >>> print(printable("two\nlines, \x1b[31mred"))
    two\nlines, \x1b[31mred
    """
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
