"""Run the two apps under a SuperLink: through `flwr run` on Ray, with a SuperLink of our own, or on a federation."""

import itertools
import json
import logging
import site
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import tomli_w

from hedgerow.coordinator.attendance import MOST_FRUITLESS
from hedgerow.coordinator.checkpoint import open_checkpoint
from hedgerow.coordinator.events import Events, RoundLine
from hedgerow.engines.bundles import stage_app
from hedgerow.engines.grid import scalar_config
from hedgerow.engines.installation import require_ray
from hedgerow.engines.services import Service, flower_environment, free_port
from hedgerow.engines.superlink import STOPPED, SuperLink, Unreachable
from hedgerow.errors import BadInput, RunFailed
from hedgerow.jobs import JOBS
from hedgerow.jobs.results import RunResult
from hedgerow.models.base import learner_of
from hedgerow.node.simulated import Simulation, name_files
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.run_folder.ownership import is_unfinished
from hedgerow.settings import resolve_run
from hedgerow.storage.files import write_atomically

logger = logging.getLogger("hedgerow")
_STOPPING_SECONDS = 120  # a ServerApp that is busy learns of its end only from its next heartbeat
_ROUNDS_TO_GAIN_ONE = 3  # a resume greets the sites and repeats the last exchange


class _CoordinatorLost(RunFailed):
    """The SuperLink or the ServerApp has gone, and the run did not say why."""


def simulate(files: Sequence[Path], config: Mapping[str, Any]) -> RunResult:
    """Run a job in Flower's simulation on Ray, with a site for each file. No process outlives the call."""
    require_ray()
    config = {**config, "files": [str(path.absolute()) for path in files]}
    launch, settings = resolve_run(config)
    sites = Simulation(launch, settings, name_files(files), JOBS[launch.job]).count_sites()
    with _admitted(config) as (out, _):
        _await_departure(out)
        with own_superlink() as link:
            nodes = f"num-supernodes={sites} client-resources-num-cpus=1"
            return _simulated_run(link, config, "--federation-config", nodes)


def submit(link: SuperLink, members: Sequence[str], config: Mapping[str, Any]) -> RunResult:
    """Run a job at the sites named in `members`, in a federation whose SuperLink is on this machine."""
    config = {**config, "members": list(members)}
    with _admitted(config) as (out, name):
        _await_superlink(link, resolve_run(config)[0].wait)
        if out is not None:
            link.stop_runs("out", str(config["out"]))  # one whose command was killed goes on
            _await_departure(out, _STOPPING_SECONDS)
        return _run(link, {**config, "run": name})


@contextmanager
def _admitted(config: Mapping[str, Any]) -> Iterator[tuple[Path | None, str]]:
    """Reserve the run folder, if one is named, and refuse now what the ServerApp would. Gives it and the run's name."""
    launch, settings = resolve_run(config)
    out = JOBS[launch.job].folder(launch, 0, embedded=True)
    with reserved(out):
        name = open_checkpoint(out, launch, settings).run
        learner_of(settings.method)
        yield out, name


def _await_departure(out: Path | None, patience: float | None = None) -> None:
    """Wait for the ServerApp of an earlier command to let go of the run folder."""
    with occupied(out, patience):
        pass


def _simulated_run(link: SuperLink, config: Mapping[str, Any], *options: str) -> RunResult:
    with _scratch() as scratch:
        events = _new_events(scratch / "events.jsonl")
        events.end_with_this_process()
        keys = scratch / "keys.toml"
        write_atomically(keys, tomli_w.dumps(scalar_config({**config, "events": str(events.path)})).encode())
        with _watching(link, events):
            return _follow(link, _flwr_run(link, stage_app(scratch / "app"), "-c", keys, *options), events, logger.info)


def _run(link: SuperLink, config: Mapping[str, Any]) -> RunResult:
    """Submit the run and, with `wait`, submit it again whenever the coordinator has been lost and is back."""
    launch, fruitless, rounds = resolve_run(config)[0], 0, 0
    out = JOBS[launch.job].folder(launch, 0, embedded=True)

    def say(line: str) -> None:
        nonlocal rounds
        if isinstance(line, RoundLine):
            rounds += 1
        logger.info(line)

    with _scratch() as scratch:
        app, attempts = stage_app(scratch / "app"), itertools.count()
        while True:
            events, rounds = _new_events(scratch / f"events-{next(attempts)}.jsonl"), 0
            try:
                with _watching(link, events):
                    run = link.start_run(app, scalar_config({**config, "events": str(events.path)}))
                    return _follow(link, run, events, say)
            except _CoordinatorLost as lost:
                fruitless = 1 if rounds >= _ROUNDS_TO_GAIN_ONE else fruitless + 1
                if not launch.wait or fruitless >= MOST_FRUITLESS:
                    raise
                logger.info(f"{lost} The run waits up to {launch.wait:g} seconds, and then resumes by itself.")
                try:
                    _await_superlink(link, launch.wait, quietly=True)
                    link.stop_runs("events", str(events.path))
                except Unreachable:
                    raise RunFailed(f"{lost} It did not come back within {launch.wait:g} seconds.") from None
            _await_departure(out, _STOPPING_SECONDS)
            with suppress(BadInput, RunFailed):
                result = events.follow(say)
                if result is not None:  # it was lost after the last reply
                    return result
            config = {**config, "resume": out is not None and is_unfinished(out)}


def _await_superlink(link: SuperLink, seconds: float, quietly: bool = False) -> None:
    """Wait for the SuperLink to answer, and raise `Unreachable` if it has not within this time."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            link.online()
            return
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
        if not quietly:
            logger.info(f"The federation is not running. Waiting up to {seconds:g} seconds for it")
            quietly = True
        time.sleep(1)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hedgerow-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _new_events(path: Path) -> Events:
    path.touch()
    return Events(path)


@contextmanager
def _watching(link: SuperLink, events: Events) -> Iterator[None]:
    """Name the loss of the SuperLink, and stop the run on Ctrl-C."""
    try:
        yield
    except Unreachable as error:
        raise _CoordinatorLost(f"The SuperLink was lost during the run ({error}).") from None
    except KeyboardInterrupt:
        with suppress(Unreachable):
            link.stop_runs("events", str(events.path))
        raise


def _flwr_run(link: SuperLink, *arguments: str | Path) -> int:
    """Submit a run, and return its id. `--stream` would not tell a dead SuperLink from a quiet one."""
    command: list[str | Path] = ["flwr", "run", "--format", "json", *arguments]
    done = subprocess.run(command, env=flower_environment(link.home), capture_output=True, encoding="utf-8")
    try:
        return int(json.loads(done.stdout)["run-id"])
    except (ValueError, KeyError):
        raise RunFailed(f"Flower did not start the run:\n{done.stdout}{done.stderr}".strip()) from None


def _follow(link: SuperLink, run: int, events: Events, say: Callable[[str], None]) -> RunResult:
    """Pass on the run's progress until it says that it has ended, or the SuperLink does."""
    for ending in link.watch(run):
        result = events.follow(say)
        if result is not None:
            return result
        if ending:
            break
    if ending == STOPPED:
        raise RunFailed("The run was stopped, by `hedgerow federation stop` or through Flower.")
    raise _CoordinatorLost(f"Flower ended the run ({ending}).")


@contextmanager
def own_superlink() -> Iterator[SuperLink]:
    """Start a SuperLink that simulates, on loopback, and that leaves no process and no file behind."""
    # Ray's sockets go in here, and their paths would be too long under many a TMPDIR.
    with tempfile.TemporaryDirectory(prefix="hr", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        link = SuperLink(Path(scratch, "flower"), free_port())
        link.write_connection()
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        write_atomically(Path(scratch, "ray_bootstrap_config.yaml"), b"{}")
        environment = flower_environment(link.home) | {
            "HOME": scratch,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            # The sites reserve no GPU, so that a run starts without one. Ray would then hide any that there is.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", str(link.port)]
        log: deque[str] = deque(maxlen=15)
        with Service(command, Path(scratch), environment, log.append) as service:
            try:
                if not link.comes_up(service):
                    raise RunFailed("The SuperLink did not start:\n" + "\n".join(log))
                yield link
            finally:
                _end_simulation(service, Path(scratch))


def _end_simulation(service: Service, scratch: Path) -> None:
    """Ray's processes leave the SuperLink's group. If it was killed they are orphans too, but still in its folder."""
    ours = [found for found in psutil.process_iter(["cwd"]) if found.info["cwd"] == str(scratch.resolve())]
    if service.running:
        with suppress(psutil.NoSuchProcess):
            ours += psutil.Process(service.process.pid).children(recursive=True)
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            process.kill()
