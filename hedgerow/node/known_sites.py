"""The identity keys of the sites that this one has worked with, which a coordinator can then no longer replace.

They are kept as a text file for a person to read and edit: a fingerprint and a name on each line.
"""

from collections.abc import Mapping
from pathlib import Path

from hedgerow.errors import BadInput
from hedgerow.storage.files import write_atomically

FILE = "known-sites.txt"


class KnownSites:
    """The file of pinned keys in a site's work folder. Keys are given as fingerprints, by the sites' names."""

    def __init__(self, work: Path) -> None:
        self._path = work / FILE

    def read(self) -> dict[str, str]:
        """Give the pinned keys. A site that has never taken part in a run has none."""
        lines = self._path.read_text("utf-8-sig").splitlines() if self._path.exists() else []
        entries = (line.strip().partition(" ") for line in lines if line.strip())
        return {name.strip(): key for key, _, name in entries}

    def check(self, keys: Mapping[str, str]) -> None:
        """Refuse, with `BadInput`, a key that is not the one pinned for its site."""
        known = self.read()
        for name, key in keys.items():
            if not (name.isprintable() and name == name.strip() and key.isprintable() and key.split() == [key]):
                raise BadInput(f"The server sent {name!r} and {key!r}, which are not a site's name and key.")
            if known.get(name, key) != key:
                raise BadInput(
                    f"The key of site {name!r} has changed from {known[name]} to {key}, so someone may be posing as "
                    "that site. If it really was created again, have its own people confirm the new key, and put that "
                    f"in place of the old one in {FILE}, in this site's work folder."
                )

    def pin(self, keys: Mapping[str, str]) -> None:
        """Keep the keys of the sites that are new. Those that are pinned already stay as they are."""
        known = self.read()
        if not keys.keys() <= known.keys():
            lines = [f"{key} {name}\n" for name, key in sorted((dict(keys) | known).items())]
            write_atomically(self._path, "".join(lines).encode())
            self._path.chmod(0o644)  # another user, such as root under sudo, must leave a file that the service reads
