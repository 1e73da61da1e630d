"""A codebook for `patients`, and ways to watch a private run."""

import numpy as np

from hedgerow.exchange.protocol import Turn
from hedgerow.messages import from_content
from hedgerow.node.gate import Gate
from hedgerow.storage.records import unpack
from tests.support import site_configs

_ANSWERS = Gate.answers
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


def sum_in(reply):
    """The words of a site's term in its reply."""
    return words_in({} if reply.has_error() else from_content(reply.content))


def words_in(parts):
    if "sum" not in parts:
        return None
    words = unpack(parts["sum"])
    return words.view(np.int64) if words.dtype == np.uint64 else words.astype(np.int64)


def on_totals(monkeypatch, change):
    """Pass each site's answers through `change`, once it has opened them, if they hold a total."""

    def answers(gate, journal, turn):
        parts = _ANSWERS(gate, journal, turn)
        return (change(parts) or parts) if "sum" in parts else parts

    monkeypatch.setattr(Gate, "answers", answers)
