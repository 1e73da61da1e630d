"""Run the two apps through `flwr run`: on Ray under a SuperLink of our own, or on a federation."""

import logging
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import tomli_w

import hedgerow
from hedgerow.coordinator.events import Events
from hedgerow.coordinator.progress import open_progress
from hedgerow.engines.run_config import count_sites, scalar_config
from hedgerow.engines.services import Service, flower_environment, free_port
from hedgerow.errors import RunFailed
from hedgerow.methods.jobs import Outcome
from hedgerow.models.model import import_records
from hedgerow.settings import all_keys, resolve_run

START_SECONDS = 120
logger = logging.getLogger("hedgerow")


def simulate(files: Sequence[Path], config: Mapping[str, Any]) -> Outcome:
    """Run on Ray. No process outlives the call."""
    config = {**config, "files": [str(path.absolute()) for path in files]}
    sites = count_sites(len(files), resolve_run(config)[1])
    with tempfile.TemporaryDirectory(prefix="hr", ignore_cleanup_errors=True) as scratch:
        _refuse_early(config)
        with _own_superlink(Path(scratch)) as environment:
            options = ["--federation-config", f"num-supernodes={sites} client-resources-num-cpus=1"]
            return _flwr_run(Path(scratch), config, environment, options)


def submit(flower_home: Path, members: Sequence[str], config: Mapping[str, Any]) -> Outcome:
    """Run on a federation whose SuperLink is on this machine."""
    config = {**config, "members": list(members)}
    _refuse_early(config)
    with tempfile.TemporaryDirectory(prefix="hedgerow-") as scratch:
        return _flwr_run(Path(scratch), config, flower_environment(flower_home), [])


def _refuse_early(config: Mapping[str, Any]) -> None:
    launch, settings = resolve_run(config)
    open_progress(launch.folder(0, embedded=True), launch, settings)
    import_records(settings.method)


def _flwr_run(scratch: Path, config: Mapping[str, Any], environment: dict[str, str], options: list[str]) -> Outcome:
    events = Events(scratch / "events.jsonl")
    events.path.touch()
    (scratch / "keys.toml").write_text(tomli_w.dumps(scalar_config({**config, "events": str(events.path)})), "utf-8")
    command = ["flwr", "run", str(stage_app(scratch / "app")), "hedgerow", "--stream", "-c", "keys.toml", *options]
    log: deque[str] = deque(maxlen=15)
    with Service(command, scratch, environment, log.append) as client:
        while True:
            running = client.running
            if outcome := events.follow(logger.info):
                return outcome
            if not running:
                raise RunFailed("Flower ended before the run did. Its last words were:\n" + "\n".join(log))
            time.sleep(0.05)


def stage_app(folder: Path) -> Path:
    """A Flower app folder, since an installed package has no `pyproject.toml`."""
    shutil.copytree(Path(hedgerow.__file__).parent, folder / "hedgerow", ignore=shutil.ignore_patterns("__pycache__"))
    components = {"serverapp": "hedgerow.server_app:app", "clientapp": "hedgerow.client_app:app"}
    app = {"publisher": "hedgerow", "components": components, "config": dict.fromkeys(all_keys(), "")}
    project = {"name": "hedgerow", "version": hedgerow.__version__}
    (folder / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}))
    return folder


@contextmanager
def _own_superlink(scratch: Path) -> Iterator[dict[str, str]]:
    port, home = free_port(), scratch / "flower"
    home.mkdir()
    link = {"address": f"127.0.0.1:{port}", "insecure": True}
    (home / "config.toml").write_text(tomli_w.dumps({"superlink": {"default": "hedgerow", "hedgerow": link}}))
    # Without this file in its home, Ray asks cloud metadata addresses where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    environment = flower_environment(home) | {
        "HOME": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", str(port)]
    log: deque[str] = deque(maxlen=15)
    with Service(command, scratch, environment, log.append) as superlink:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_up(port):
                if not superlink.running or time.monotonic() > deadline:
                    raise RunFailed("The SuperLink did not start:\n" + "\n".join(log))
                time.sleep(0.1)
            yield environment
        finally:
            _end_descendants(superlink.process.pid)


def _is_up(port: int) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


def _end_descendants(pid: int) -> None:
    """Ray's processes leave the SuperLink's process group."""
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(pid).children(recursive=True)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
