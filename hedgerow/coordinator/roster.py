"""The first round: who is here, whether they can work together, and the graph that links them."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hedgerow.coordinator.transport import Missing, Unapproved, converse, names_of, succeeded
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import AWAITING_APPROVAL, Hello, Member, installed_versions, owner_and_cause
from hedgerow.exchange.withholding import withhold
from hedgerow.messages import Parts, from_content, size_of, to_content
from hedgerow.settings import Settings
from hedgerow.settings.common import MOST_MASKED_SITES, TOPOLOGIES
from hedgerow.storage.records import pack, unpack
from hedgerow.strategies.graphs import Graph

APPROVAL_SECONDS = 1  # between the first few times that a site is asked
_CLOSING_SECONDS = 20  # for the sites to confirm that a session is over
_MOST_FAULTS_SHOWN = 3
_KEYS_SECONDS = 6 * 3600  # the sites that have answered are asked for new keys, well before they would delete theirs
Say = Callable[[str], None]


@dataclass(frozen=True)
class Roster:
    """The sites in their order: by partition in a simulation, and by name in a deployment.

    `waited` has the seconds that went by before the last approval.
    """

    nodes: list[int]
    members: list[Member]
    sent: list[int]
    opening: dict[str, bytes]
    waited: float = 0.0

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def deployed(self) -> bool:
        return self.members[0].deployed

    @property
    def withheld(self) -> dict[str, str]:
        """The sites that send no figure of their own, by name, each with its reason."""
        reasons = withhold([member.floor_status for member in self.members])
        return {self.members[place].name: reason for place, reason in reasons.items()}


def greet(
    grid: Grid, nodes: list[int], hello: Hello, extras: Parts, settings: Settings, wait: float, say: Say
) -> Roster:
    """Ask each node who it is. A site that needs approval tells nothing until it has it, and is asked again."""
    if settings.masks(deployed=bool(hello.names), sites=len(nodes)) and len(nodes) > MOST_MASKED_SITES:
        raise BadInput(
            f"Masking is limited to {MOST_MASKED_SITES} sites, and this run has {len(nodes)}. Run with fewer sites, "
            "or set masking=false, which each site's policy must allow."
        )
    content, registered = to_content({"hello": pack(hello)} | extras), names_of(grid)
    names = {node: registered.get(node) or f"node {node}" for node in nodes}
    accepted: dict[int, Message] = {}
    start = asked = time.monotonic()
    waited, said, patience = 0.0, "", max(settings.timeout, wait)
    while True:
        messages = [Message(content, node, MessageType.QUERY) for node in nodes if node not in accepted]
        replies = dict(converse(grid, messages, settings.timeout))
        answers = {node: (names[node], reply) for node, reply in replies.items() if not _awaits_approval(reply)}
        accepted |= _all_succeeded({node: answers[node] for node in nodes if node in answers})
        if not (waiting := sorted(names[node] for node in nodes if node not in accepted)):
            break
        if said != (said := f"Waiting for site {listing(waiting, most=20)} to approve run {hello.run}"):
            say(said)
        if time.monotonic() - start > patience:
            raise Unapproved(f"Site {listing(waiting)} did not approve the run within {patience:g} seconds.", waiting)
        time.sleep(min(APPROVAL_SECONDS + waited / 30, 10))
        if time.monotonic() - asked > _KEYS_SECONDS:
            accepted, asked = {}, time.monotonic()
        waited = time.monotonic() - start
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
    return Roster(nodes, ordered, [size_of(accepted[node].content) for node in nodes], opening, waited)


def dismiss(grid: Grid, nodes: list[int], hello: Hello, settings: Settings, final: bool) -> None:
    """Tell the sites that are still connected that the session is over, so that they delete their masking keys.

    If that is `final`, the run will never be resumed, and they delete its checkpoints too. Flower drops the messages
    of a run that has ended, hence the short wait. Nothing here may hide how the run itself has ended.
    """
    with suppress(Exception):
        content = to_content({"hello": pack(hello)} | ({"final": b"yes"} if final else {}))
        online = set(grid.get_node_ids())
        messages = [Message(content, node, f"{MessageType.QUERY}.close") for node in nodes if node in online]
        list(converse(grid, messages, min(settings.timeout, _CLOSING_SECONDS)))


def _awaits_approval(reply: Message | None) -> bool:
    return reply is not None and reply.has_error() and reply.error.code == AWAITING_APPROVAL


def _all_succeeded(replies: dict[int, tuple[str, Message | None]]) -> dict[int, Message]:
    """Return the replies, or raise the first few sites' faults together, so that they can be put right together."""
    accepted: dict[int, Message] = {}
    missing: list[Missing] = []
    faults: dict[str, Exception] = {}  # the first site's, for each cause
    for node, (name, reply) in replies.items():
        try:
            accepted[node] = succeeded(name, reply)
        except Missing as error:
            missing.append(error)
        except (BadInput, RunFailed) as error:
            _, cause = owner_and_cause(reply.error.reason or "") if reply is not None else ("", name)
            faults.setdefault(cause, error)
    if faults:
        errors = list(faults.values())
        raise type(errors[0])("\n".join(sorted(map(str, errors))[:_MOST_FAULTS_SHOWN]))
    if missing:
        kind = type(missing[0])
        alike = [error for error in missing if type(error) is kind]
        sites = [site for error in alike for site in error.sites]
        raise kind(" ".join(map(str, alike[:_MOST_FAULTS_SHOWN])), sites)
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
