"""Run the two apps through `flwr run`: on Ray under a SuperLink of our own, or on a federation."""

import json
import logging
import shutil
import site
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import tomli_w

import hedgerow
from hedgerow.coordinator.checkpoint import open_checkpoint
from hedgerow.coordinator.events import Events
from hedgerow.engines.grid import scalar_config
from hedgerow.engines.installation import require_ray
from hedgerow.engines.services import Service, flower_environment, free_port
from hedgerow.engines.superlink import SuperLink, Unreachable
from hedgerow.errors import RunFailed, listing
from hedgerow.jobs import JOBS, JobResult
from hedgerow.models.base import learner_of
from hedgerow.node.simulated import Simulation, name_files
from hedgerow.run_folder.claims import occupied, reserved
from hedgerow.settings import all_keys, resolve_run
from hedgerow.storage.files import write_atomically, writing

logger = logging.getLogger("hedgerow")
_STOPPING_SECONDS = 120  # a ServerApp that is busy learns of its end only from its next heartbeat


def simulate(files: Sequence[Path], config: Mapping[str, Any]) -> JobResult:
    """Run on Ray. No process outlives the call."""
    require_ray()
    config = {**config, "files": [str(path.absolute()) for path in files]}
    launch, settings = resolve_run(config)
    sites = Simulation(launch, settings, name_files(files), JOBS[launch.job]).count_sites()
    with _admitted(config) as out:
        _await_departure(out)
        with own_superlink() as link:
            nodes = f"num-supernodes={sites} client-resources-num-cpus=1"
            return _run(link, config, "--federation-config", nodes, may_outlive=False)


def submit(link: SuperLink, members: Sequence[str], config: Mapping[str, Any]) -> JobResult:
    """Run on a federation whose SuperLink is on this machine."""
    config = {**config, "members": list(members)}
    with _admitted(config) as out:
        if absent := set(members) - link.online():
            logger.info(f"Waiting for site {listing(sorted(absent))} to connect")
        if out is not None:
            link.stop_runs("out", str(config["out"]))  # one whose command was killed goes on
            _await_departure(out, _STOPPING_SECONDS)
        return _run(link, config)


def stage_app(folder: Path) -> Path:
    """A Flower app folder, since an installed package has no `pyproject.toml`."""
    with writing(folder):
        shutil.copytree(
            Path(hedgerow.__file__).parent, folder / "hedgerow", ignore=shutil.ignore_patterns("__pycache__")
        )
    components = {"serverapp": "hedgerow.server_app:app", "clientapp": "hedgerow.client_app:app"}
    app = {"publisher": "hedgerow", "components": components, "config": dict.fromkeys(all_keys(), "")}
    project = {"name": "hedgerow", "version": hedgerow.__version__}
    write_atomically(
        folder / "pyproject.toml", tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()
    )
    return folder


@contextmanager
def _admitted(config: Mapping[str, Any]) -> Iterator[Path | None]:
    """Reserve the run folder, if one is named, and refuse now what the ServerApp would refuse later."""
    launch, settings = resolve_run(config)
    with reserved(out := JOBS[launch.job].folder(launch, 0, embedded=True)):
        open_checkpoint(out, launch, settings)
        learner_of(settings.method)
        yield out


def _await_departure(out: Path | None, patience: float | None = None) -> None:
    """The ServerApp of an earlier command may not have ended yet."""
    with occupied(out, patience):
        pass


def _run(link: SuperLink, config: Mapping[str, Any], *options: str, may_outlive: bool = True) -> JobResult:
    with tempfile.TemporaryDirectory(prefix="hedgerow-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        events = Events(scratch / "events.jsonl")
        events.path.touch()
        if not may_outlive:
            events.end_with_this_process()
        keys = scratch / "keys.toml"
        write_atomically(keys, tomli_w.dumps(scalar_config({**config, "events": str(events.path)})).encode())
        try:
            return _follow(link, _flwr_run(link, stage_app(scratch / "app"), "-c", keys, *options), events)
        except Unreachable as error:
            raise RunFailed(f"The SuperLink was lost during the run ({error}).") from None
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


def _follow(link: SuperLink, run: int, events: Events) -> JobResult:
    """Pass on the run's progress until it says that it has ended, or the SuperLink does."""
    for ending in link.watch(run):
        if result := events.follow(logger.info):
            return result
        if ending:
            break
    raise RunFailed(f"Flower ended the run ({ending}).")


@contextmanager
def own_superlink() -> Iterator[SuperLink]:
    """A SuperLink that simulates, on loopback, and that leaves no process and no file behind."""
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
