"""The first round: who is here, and whether they can work together."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hedgerow.coordinator.transport import await_nodes, converse, succeeded
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import Hello, Member, installed_versions
from hedgerow.messages import from_content, size_of, to_content
from hedgerow.settings import Launch, Settings
from hedgerow.settings.common import MOST_MASKED_SITES
from hedgerow.storage.records import pack, unpack
from hedgerow.strategies.gossip import CONNECT_SECONDS


@dataclass(frozen=True)
class Roster:
    """The sites in their order: by partition in a simulation, and by name in a deployment."""

    nodes: list[int]
    members: list[Member]
    sent: list[int]
    opening: dict[str, bytes]

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def deployed(self) -> bool:
        return self.members[0].deployed

    @property
    def shown(self) -> list[bool]:
        """A lone withheld site is the total minus the others, so one more site is withheld with it."""
        shown = [member.shown for member in self.members]
        if shown.count(False) == 1 and any(shown):
            shown[len(shown) - 1 - shown[::-1].index(True)] = False
        return shown


def connect(grid: Grid, launch: Launch, settings: Settings, embedded: bool) -> list[int]:
    """Wait for the run's nodes."""
    if embedded:
        return list(grid.get_node_ids())
    expected = len(launch.members) or settings.sites or (len(launch.files) if len(launch.files) > 1 else None)
    nodes = await_nodes(grid, expected, patient=bool(launch.members))
    if launch.members and (absent := set(launch.members) - {node.name for node in grid.get_nodes()}):
        raise RunFailed(f"Site {listing(sorted(absent))} did not connect within {CONNECT_SECONDS} seconds.")
    if not nodes:
        raise RunFailed(f"No node connected within {CONNECT_SECONDS} seconds.")
    if expected is not None and len(nodes) != expected:
        raise BadInput(
            f"The run has {expected} sites, but {len(nodes)} nodes are connected. In a simulation, pass "
            f'--federation-config "num-supernodes={expected}" to `flwr run`.'
        )
    return nodes


def greet(grid: Grid, nodes: list[int], hello: Hello, extras: dict[str, bytes], settings: Settings) -> Roster:
    """Ask each node who it is."""
    if settings.masking and len(nodes) > MOST_MASKED_SITES:
        raise BadInput(f"Masking is limited to {MOST_MASKED_SITES} sites, and this run has {len(nodes)}.")
    content = to_content({"hello": pack(hello)} | extras)
    replies = dict(converse(grid, [Message(content, node, MessageType.QUERY) for node in nodes], settings.timeout))
    registered = {node.node_id: node.name for node in grid.get_nodes()}
    accepted = _all_succeeded({node: (registered.get(node) or f"node {node}", replies[node]) for node in nodes})
    parts = {node: from_content(reply.content) for node, reply in accepted.items()}
    members: dict[int, Member] = {node: unpack(own["member"]) for node, own in parts.items()}
    expected = installed_versions()
    for node, own in parts.items():
        if (versions := unpack(own["versions"])) != expected:
            raise BadInput(
                f"Site {members[node].name!r} runs {_spell(versions)}, and the coordinator runs {_spell(expected)}. "
                "Install the same versions everywhere."
            )
    if twice := [name for name, times in Counter(member.name for member in members.values()).items() if times > 1]:
        raise BadInput(f"Two sites are called {twice[0]!r}. Give each a name of its own.")
    nodes = sorted(nodes, key=lambda node: (members[node].position, members[node].name))
    introductions = {members[node].name: np.frombuffer(parts[node]["introduction"], np.uint8) for node in nodes}
    ordered = [members[node] for node in nodes]
    opening = {"members": pack(ordered), "introductions": pack(introductions)}
    return Roster(nodes, ordered, [size_of(accepted[node].content) for node in nodes], opening)


def _all_succeeded(replies: dict[int, tuple[str, Message | None]]) -> dict[int, Message]:
    """Report the first few sites' faults together, so that they can be put right together."""
    accepted, errors = {}, []
    for node, (name, reply) in replies.items():
        try:
            accepted[node] = succeeded(name, reply)
        except (BadInput, RunFailed) as error:
            errors.append(error)
    if errors:
        by_cause = {str(error).partition(": ")[2] or str(error): str(error) for error in reversed(errors)}
        raise type(errors[0])("\n".join(sorted(by_cause.values())[:3]))
    return accepted


def _spell(versions: dict[str, str]) -> str:
    return " and ".join(f"{package} {version}" for package, version in versions.items())
