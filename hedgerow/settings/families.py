"""The families of other installed packages. Each makes its entry point's name an `outcome` that a run can choose."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from hedgerow.errors import BadInput

ENTRY_POINTS = "hedgerow.families"


def family_names() -> list[str]:
    """The names of the installed families."""
    return sorted(entry_points(group=ENTRY_POINTS).names)


@cache
def family_named(name: str) -> Any:
    """Loads an installed family.

    Parameters
    ----------
    name
        The name of its entry point.

    Returns
    -------
    Its class, whose `outcome` is the kind of label that it takes: `number` or `count`.

    Raises
    ------
    BadInput
        If no package has such a family, or if it cannot be loaded.
    """
    if name not in family_names():
        raise BadInput(f"The family {name!r} is not installed here. Install its package, or choose another outcome.")
    entry = entry_points(group=ENTRY_POINTS)[name]
    try:
        family = entry.load()
        if getattr(family(), "outcome", None) not in ("number", "count") or not family.title:
            raise TypeError("it must derive from hedgerow.extend.NumberFamily or CountFamily")
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"The family {name!r} cannot be loaded from {entry.value} ({type(error).__name__}: {error}). "
            "Repair or reinstall its package, or choose another outcome."
        ) from error
    return family
