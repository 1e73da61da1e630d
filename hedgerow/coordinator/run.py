"""A whole run at the coordinator, from the first message to the run folder.

A run is a series of sessions. Each greets the sites (`roster.py`) and then serves their exchanges (`rounds.py`). When a
site goes missing, `attendance.py` decides whether another session begins, from the run's checkpoint (`checkpoint.py`).
"""

import hashlib
import secrets
import time
from pathlib import Path

from flwr.serverapp import Grid

from hedgerow import run_folder
from hedgerow.coordinator import roster, rounds
from hedgerow.coordinator.attendance import Attendance
from hedgerow.coordinator.checkpoint import last_saved, open_checkpoint
from hedgerow.coordinator.metrics import summarise
from hedgerow.coordinator.roster import Say
from hedgerow.coordinator.rounds import Session
from hedgerow.coordinator.topology import graph_of
from hedgerow.coordinator.transport import Missing, keys_of
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import Hello, digest_of
from hedgerow.exchange.versions import Versions
from hedgerow.jobs import job_for
from hedgerow.jobs.results import RunResult
from hedgerow.messages import Parts
from hedgerow.models.base import journal_revision
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import discard_unfinished
from hedgerow.settings import Launch, Settings, method_named
from hedgerow.storage.records import pack


def coordinate(
    grid: Grid, launch: Launch, settings: Settings, out: Path | None, embedded: bool, say: Say
) -> RunResult | None:
    """Have the sites do a job, and save its result.

    Parameters
    ----------
    grid
        Flower's link to the nodes.
    launch, settings
        What to do, and the settings to do it with.
    out
        The run folder to write, if any.
    embedded
        Whether the nodes are in this process, so that none has to be waited for.
    say
        Takes each line of progress.

    Returns
    -------
    RunResult or None
        Sites that run a plain function, as in tests, leave no result.

    Raises
    ------
    BadInput
        If the run folder is taken, or a site refuses the run.
    RunFailed
        If a site fails or is lost. The run can then be resumed, if it has a folder.
    """
    launched = launch.events and not embedded  # its launcher has reserved the folder
    with reserved(None if launched else out), occupied(out):
        return _CoordinatedRun(grid, launch, settings, out, embedded, say).complete()


class _CoordinatedRun:
    """A run's sessions. `resumed` says whether there is anything from an earlier one to lose."""

    def __init__(
        self, grid: Grid, launch: Launch, settings: Settings, out: Path | None, embedded: bool, say: Say
    ) -> None:
        self.grid, self.launch, self.settings, self.out, self.say = grid, launch, settings, out, say
        self.saved = open_checkpoint(out, launch, settings)
        self.attendance = Attendance(grid, launch, settings, embedded, say)
        self.resumed = launch.resume
        self.deployed = not settings.shares_one_file  # as far as is known before the sites answer
        self.hello: Hello | None = None
        self.greeted: set[int] = set()

    def complete(self) -> RunResult | None:
        """Run the sessions and save the result. A failed run keeps its checkpoint, and a refused one does not."""
        out = self.out
        if out is not None and not self.resumed:
            discard_unfinished(out)
        try:
            result = self._sessions(self._prepare())
            if out is not None and result is not None:
                _save(result, out, self.saved.overwrite)
                discard_unfinished(out)
        except Exception as error:
            refused = isinstance(error, BadInput) and not self.resumed
            self._dismiss(final=refused or out is None)  # first, since a simulated site's ledger lies in the folder
            if refused and out is not None:
                discard_unfinished(out)
            raise
        self._dismiss(final=True)
        return result

    def _prepare(self) -> Parts:
        """Save the run's start. Returns what goes with every message."""
        launch, job = self.launch, job_for(self.launch.job, self.settings)
        if job.needs_model and launch.model is None:
            raise BadInput(f"The job {launch.job!r} needs the key 'model', a run folder.")
        extras = {"model": pack(run_folder.load(str(launch.model)))} if job.needs_model else {}
        if self.out is not None:
            self.saved.save(self.out)
        return extras

    def _sessions(self, extras: Parts) -> RunResult | None:
        """Begin session after session, until one reaches the end or `Attendance` gives up."""
        while True:
            nodes = self.attendance.nodes(self.saved)
            try:
                return self._session(nodes, extras)
            except Missing as missing:
                reached = self.saved.rounds_answered, self.saved.fedavg_rounds_done
                self.saved = last_saved(self.saved, self.out)
                self.attendance.recover(missing, self.saved, reached)
                self.resumed |= bool(self.saved.durable)

    def _session(self, nodes: list[int], extras: Parts) -> RunResult | None:
        """Greet these nodes, which then make new masking keys, and go on from the checkpoint to the end."""
        grid, settings, saved, start = self.grid, self.settings, self.saved, time.monotonic()
        sites, wait = self.attendance.sites, self.launch.wait
        if self.out is not None and self.launch.quorum is not None:
            saved.save(self.out)  # it may have left a site out
        keys = {name: key for name, key in keys_of(grid).items() if name in sites} if sites else {}
        asked = len(nodes), tuple(sites), digest_of(settings.as_config()), keys, self._versions()
        self.hello = Hello(saved.run, secrets.token_hex(6), *asked)
        self.greeted.update(nodes)
        members = roster.greet(grid, nodes, self.hello, extras, settings, wait, self.say)
        self.deployed = members.deployed
        if members.deployed and not settings.masks(True, len(nodes)):
            self.say("The sums are not masked, so the coordinator reads each site's own.")
        graph = graph_of(settings, members.names)
        saved.admit(members, hashlib.sha256(graph.linked.tobytes()).hexdigest())
        if self.out is not None:
            revisions = [journal_revision(settings.method), *(member.revision for member in members.members)]
            revisions += [hashlib.sha256(model).hexdigest() for model in extras.values()]
            if saved.adopt(digest_of(revisions)):
                what = "the code or of the model" if extras else "the code"
                self.say(f"Another version of {what} began this run, so it starts again from round 1.")
        session = Session(grid, settings, self.hello, members, saved, self.out, self.say, start + members.waited)
        session.patient = wait > 0
        strategies = rounds.strategies_of(session, graph)
        session.account("introductions", dict(enumerate(members.sent)), strategies["gather"].hops)
        session.checkpoint()
        result = summarise(session, strategies, rounds.serve(session, strategies, extras))
        absent = [name for name in self.attendance.invited if name not in sites]
        if result is not None and absent:
            result.metrics["warnings"].append(f"The run went without site {listing(absent)}, as --quorum allowed.")
        return result

    def _versions(self) -> Versions:
        """Give the versions that each site must have. Even `describe` has a method, whose keys are in its settings."""
        method = self.settings.method
        return Versions.of([method, *method_named(method).baselines.values()])

    def _dismiss(self, final: bool) -> None:
        if self.deployed and self.hello is not None:  # only a deployed site keeps keys on disk
            roster.dismiss(self.grid, sorted(self.greeted), self.hello, self.settings, final)


def _save(result: RunResult, out: Path, overwrite: bool) -> None:
    try:
        run_folder.write_run(result, out, overwrite)
    except BadInput as error:  # the training is not lost
        raise RunFailed(str(error)) from None
