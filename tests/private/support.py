"""A codebook for `patients`, and ways to watch a private run."""

import numpy as np

from hedgerow.exchange.protocol import Turn
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack
from tests.support import site_configs

CODEBOOK = {
    "columns": {
        "dose": {"range": [-3, 3]},
        "age": {"range": [20, 90]},
        "ward": {"categories": ["north", "south", "east"]},
    },
    "targets": {"y": {"classes": ["no", "yes"]}},
}
CONFIG = {"target": "y", "epsilon": 1, "codebook": CODEBOOK}
TOML = """
[targets.y]
classes = ["no", "yes"]
[columns.dose]
range = [-3, 3]
[columns.age]
range = [20, 90]
[columns.ward]
categories = ["north", "south", "east"]
"""


def pinned_sites(folder, frames, policies=None):
    """Sites that have each other's public keys."""
    sites = site_configs(folder, frames, policies, peers="../peers")
    (folder / "peers").mkdir()
    for key in folder.glob("?/*.pub"):
        (folder / "peers" / key.name).write_bytes(key.read_bytes())
    return sites


def turn_of(message) -> Turn | None:
    parts = from_content(message.content)
    return unpack(parts["turn"]) if "turn" in parts else None


def sum_in(message):
    """The words of a site's term in a reply, or of a total in a message."""
    parts = {} if message.has_error() else from_content(message.content)
    if "sum" not in parts:
        return None
    words = unpack(parts["sum"])
    return words.view(np.int64) if words.dtype == np.uint64 else words.astype(np.int64)
