"""A whole run, from the first message to the run folder."""

import hashlib
import secrets
import time
from pathlib import Path

from flwr.serverapp import Grid

from hedgerow import run_folder
from hedgerow.coordinator import roster, rounds
from hedgerow.coordinator.checkpoint import ServerCheckpoint, journal_revision, open_checkpoint
from hedgerow.coordinator.metrics import summarise
from hedgerow.coordinator.rounds import Say, Session
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import Hello
from hedgerow.jobs import JOBS, JobResult
from hedgerow.messages import Parts
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import discard_unfinished, unfinished_folder
from hedgerow.settings import Launch, Settings
from hedgerow.storage.records import pack


def coordinate(
    grid: Grid, launch: Launch, settings: Settings, out: Path | None, embedded: bool, say: Say
) -> JobResult | None:
    """Run the job and, given `out`, save its model there. Sites that run a plain function leave no result."""
    launched = launch.events and not embedded  # its launcher has reserved the folder
    with reserved(None if launched else out), occupied(out):
        return _coordinate(grid, launch, settings, out, embedded, say)


def _coordinate(
    grid: Grid, launch: Launch, settings: Settings, out: Path | None, embedded: bool, say: Say
) -> JobResult | None:
    saved = open_checkpoint(out, launch, settings)
    if out is not None and not launch.resume:
        discard_unfinished(out)
    try:
        if JOBS[launch.job].needs_model and launch.model is None:
            raise BadInput(f"The job {launch.job!r} needs the key 'model', a run folder.")
        extras = {"model": pack(run_folder.load(str(launch.model)))} if JOBS[launch.job].needs_model else {}
        if out is not None:
            if saved.adopt(journal_revision(settings)):
                say("Another version of the code began this run, so it starts again from round 1, with its settings.")
            saved.save(out)
        nodes = roster.connect(grid, launch, settings, embedded)
        result = _run_session(grid, nodes, settings, saved, extras, out, say)
    except BadInput:
        if out is not None and not launch.resume:
            discard_unfinished(out)
        raise
    if out is not None and result is not None:
        _save(result, out, saved.overwrite)
        discard_unfinished(out)
    return result


def _save(result: JobResult, out: Path, overwrite: bool) -> None:
    try:
        run_folder.write_run(result, out, overwrite, unfinished_folder(out))
    except BadInput as error:  # the training is not lost
        raise RunFailed(str(error)) from None


def _run_session(
    grid: Grid, nodes: list[int], settings: Settings, saved: ServerCheckpoint, extras: Parts, out: Path | None, say: Say
) -> JobResult | None:
    """Greet these nodes, which then make new masking keys, and go on from the checkpoint to the end."""
    start, hello = time.monotonic(), Hello(saved.run, secrets.token_hex(6), len(nodes))
    deployed = not settings.shares_one_file  # as far as is known before the sites answer
    try:
        members = roster.greet(grid, nodes, hello, extras, settings)
        deployed = members.deployed
        graph = roster.graph_of(settings, members.names)
        saved.admit(members, hashlib.sha256(graph.linked.tobytes()).hexdigest())
        session = Session(grid, settings, hello, members, saved, out, say, start)
        strategies = rounds.strategies_of(session, graph)
        session.account("introductions", dict(enumerate(members.sent)), strategies["gather"].hops)
        session.checkpoint()
        return summarise(session, strategies, rounds.serve(session, strategies, extras))
    except Exception:
        if deployed:  # only a deployed site keeps keys on disk
            roster.dismiss(grid, nodes, hello, settings)
        raise
