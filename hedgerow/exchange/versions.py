"""The versions that decide whether two installations of Hedgerow can work together. Their releases may differ."""

from collections.abc import Iterable

import hedgerow
from hedgerow.settings.methods import BASELINES, method_named, usable_methods
from hedgerow.storage.records import record

# Raise this with any change to what sites exchange outside one method: a message, a sum's place, shape, meaning or
# noise, a common setting or its default, or Flower's minor version. A method has a `version` of its own.
# `tests/released/test_exchanges.py` fails if one of them should have been raised.
PROTOCOL = 1


@record
class Versions:
    """What an installation has, or what a run needs.

    Attributes
    ----------
    release
        Hedgerow's own version. It is for people to read, and decides nothing.
    protocol
        The version of all that is exchanged outside the methods.
    methods
        Each method's version, by its name.
    """

    release: str
    protocol: int
    methods: dict[str, int]

    @classmethod
    def of(cls, methods: Iterable[str]) -> "Versions":
        """Give this installation's versions, with those of these methods. One that it lacks raises `BadInput`."""
        return cls(hedgerow.__version__, PROTOCOL, {name: method_named(name).version for name in methods})

    @classmethod
    def installed(cls) -> "Versions":
        """Give this installation's versions, with every method that it can load."""
        return cls.of([*usable_methods(), *BASELINES])

    def conflict_with(self, coordinator: "Versions") -> str:
        """Say why a site with these versions cannot work with that coordinator, or nothing if it can.

        A method that only one of them has is no conflict, since they can use others.

        >>> Versions("0.3.0", 1, {"glm": 1}).conflict_with(Versions("0.3.1", 1, {"glm": 1, "rvfl": 2}))
        ''
        """
        pairs = {"the protocol": (self.protocol, coordinator.protocol)}
        for name, theirs in coordinator.methods.items():
            pairs[f"the method {name!r}"] = self.methods.get(name, theirs), theirs
        for what, (own, theirs) in pairs.items():
            if own != theirs:
                older = "site" if own < theirs else "coordinator"
                return (
                    f"The site's Hedgerow {self.release} has version {own} of {what}, and the coordinator's Hedgerow "
                    f"{coordinator.release} has version {theirs}. Upgrade the {older}."
                )
        return ""
