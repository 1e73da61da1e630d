"""A whole run, from the first message to the run folder."""

import hashlib
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from flwr.serverapp import Grid

from hedgerow import run_folder
from hedgerow.coordinator import roster
from hedgerow.coordinator import rounds as exchanges
from hedgerow.coordinator.checkpoint import ServerCheckpoint, discard, open_checkpoint
from hedgerow.coordinator.metrics import summarise
from hedgerow.coordinator.session import Session
from hedgerow.coordinator.topology import graph_of
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import Hello
from hedgerow.jobs import JobResult
from hedgerow.settings import Launch, Settings
from hedgerow.storage.records import pack


def coordinate(
    grid: Grid, launch: Launch, settings: Settings, out: Path | None, embedded: bool, say: Callable[[str], None]
) -> JobResult | None:
    """Run the job and, given `out`, save its model there. Sites that run a plain function leave no outcome."""
    progress = open_checkpoint(out, launch, settings)
    if out is not None and not launch.resume:
        discard(out)
    try:
        outcome = _converse(grid, launch, settings, progress, out, embedded, say)
    except BadInput:
        if out is not None and not launch.resume:
            discard(out)
        raise
    if out is not None and outcome is not None and outcome.model is not None:
        sites = run_folder.unfinished_folder(out) / "sites"
        run_folder.save(outcome.model, outcome.metrics, out, progress.overwrite, sites)
        discard(out)
    return outcome


def _converse(
    grid: Grid,
    launch: Launch,
    settings: Settings,
    progress: ServerCheckpoint,
    out: Path | None,
    embedded: bool,
    say: Callable[[str], None],
) -> JobResult | None:
    if launch.job == "evaluate" and launch.model is None:
        raise BadInput("The job 'evaluate' needs the key 'model', a run folder.")
    extras = {"model": pack(run_folder.load(launch.model))} if launch.job == "evaluate" and launch.model else {}
    if out is not None:
        progress.save(out)
    nodes = roster.connect(grid, launch, settings, embedded)
    start, hello = time.monotonic(), Hello(progress.run, secrets.token_hex(6), len(nodes))
    members = roster.greet(grid, nodes, hello, extras, settings)
    graph = graph_of(settings, members.names)
    progress.admit(members, hashlib.sha256(graph.linked.tobytes()).hexdigest())
    session = Session(grid, settings, hello, members, progress, out, say, start)
    strategies = exchanges.strategies_of(session, graph)
    session.account("introductions", dict(enumerate(members.sent)), strategies["gather"].hops)
    session.checkpoint()
    replies = exchanges.serve(session, strategies, extras)
    return summarise(session, strategies, replies) if "outcome" in replies[0] else None
