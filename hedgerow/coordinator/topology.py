"""The graph that links the sites, from the key `topology`: a named shape, or a file of links."""

import re
from collections.abc import Sequence
from pathlib import Path

from hedgerow.errors import BadInput, listing
from hedgerow.settings import Settings
from hedgerow.settings.common import TOPOLOGIES
from hedgerow.strategies.graphs import Graph


def graph_of(settings: Settings, names: Sequence[str]) -> Graph:
    """Make the graph on the sites with these names, in their order. One that is not connected is refused."""
    if settings.topology == "random":
        return Graph.random(len(names), settings.links, settings.seed)
    if settings.topology in TOPOLOGIES:
        return {"ring": Graph.ring, "star": Graph.star, "complete": Graph.complete}[settings.topology](len(names))
    graph = Graph(len(names), read_links(Path(settings.topology), names))
    apart = graph.unreachable()
    if apart:
        cut_off = listing(names[node] for node in apart)
        raise BadInput(f"{settings.topology}: the graph is disconnected. Add a link from {cut_off} to the other sites.")
    return graph


def read_links(path: Path, names: Sequence[str]) -> list[tuple[int, int]]:
    """Read an edge file, which has a link a line: two site names, or two site numbers counted from 0 or from 1."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"The topology is none of {listing(TOPOLOGIES)}, nor a readable edge file: {error}") from None
    rows = {number: _cells(line) for number, line in enumerate(lines, start=1) if _cells(line)}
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
    unquoted = [cell.strip(" \"'") for cell in cells]
    return [cell for cell in unquoted if cell]
