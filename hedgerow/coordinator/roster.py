"""The first round: who is here, whether they can work together, and the graph that links them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hedgerow.coordinator.transport import await_nodes, converse, succeeded
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import Hello, Member, installed_versions, wrong_node_count
from hedgerow.exchange.withholding import withhold
from hedgerow.messages import from_content, size_of, to_content
from hedgerow.settings import Launch, Settings
from hedgerow.settings.common import MOST_MASKED_SITES, TOPOLOGIES
from hedgerow.storage.records import pack, unpack
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.places import CONNECT_SECONDS

_CLOSING_SECONDS = 20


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
    def withheld(self) -> dict[str, str]:
        """The sites that send no figure of their own, by name, each with its reason."""
        reasons = withhold([member.standing for member in self.members])
        return {self.members[place].name: reason for place, reason in reasons.items()}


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
        raise wrong_node_count(expected, len(nodes))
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


def dismiss(grid: Grid, nodes: list[int], hello: Hello, settings: Settings) -> None:
    """Tell the sites that are still connected that the run has failed, so that they delete their masking keys.

    Flower drops the messages of a run that has ended, hence the short wait. Nothing here may hide the failure itself.
    """
    with suppress(Exception):
        content, online = to_content({"hello": pack(hello)}), set(grid.get_node_ids())
        messages = [Message(content, node, f"{MessageType.QUERY}.close") for node in nodes if node in online]
        list(converse(grid, messages, min(settings.timeout, _CLOSING_SECONDS)))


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


def graph_of(settings: Settings, names: Sequence[str]) -> Graph:
    """A connected graph on the sites, in their order."""
    if settings.topology == "random":
        return Graph.random(len(names), settings.links, settings.seed)
    if settings.topology in TOPOLOGIES:
        return {"ring": Graph.ring, "star": Graph.star, "complete": Graph.complete}[settings.topology](len(names))
    graph = Graph(len(names), read_links(Path(settings.topology), names))
    if apart := graph.unreachable():
        cut_off = listing(names[node] for node in apart)
        raise BadInput(f"{settings.topology}: the graph is disconnected. Add a link from {cut_off} to the other sites.")
    return graph


def read_links(path: Path, names: Sequence[str]) -> list[tuple[int, int]]:
    """An edge file has a link a line: two site names, or two site numbers counted from 0 or from 1."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"The topology is none of {listing(TOPOLOGIES)}, nor a readable edge file: {error}") from None
    rows = {number: cells for number, line in enumerate(lines, start=1) if (cells := _cells(line))}
    first = 0 if any("0" in cells for cells in rows.values()) else 1
    nodes = {str(node + first): node for node in range(len(names))}
    nodes |= {name.casefold(): node for node, name in enumerate(names)}
    links: list[tuple[int, int]] = []
    for number, cells in rows.items():
        ends = [nodes[cell] for cell in cells if cell in nodes]
        if len(ends) == len(cells) == 2:
            links.append((ends[0], ends[1]))
        elif links or ends or any(cell.isdigit() for cell in cells):  # otherwise it is a title or a header
            raise BadInput(f"{path}, line {number}: a link is two of the sites {listing(names)}, by name or number.")
    return links


def _cells(line: str) -> list[str]:
    line = line.partition("#")[0].casefold()
    cells = re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else line.split()
    return [stripped for cell in cells if (stripped := cell.strip(" \"'"))]
