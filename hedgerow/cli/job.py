"""Runs a job on the engine that the user chose, and shows its progress."""

import gc
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.errors import BadInput

if TYPE_CHECKING:
    from hedgerow.jobs.results import RunResult

_ROUNDS_ALWAYS_SHOWN = 15  # after which a quick run would only fill the screen


@dataclass(frozen=True)
class JobRequest:
    """A job as a command asks for it.

    Attributes
    ----------
    files, federation
        The sites' tables, or else the folder of a federation whose sites have their own.
    config
        The run-config keys that were given.
    flower
        Whether Flower's simulation runs the sites, and not this process.
    """

    files: list[Path]
    config: dict[str, Any]
    flower: bool = False
    federation: Path | None = None

    def run(self, job: str) -> "RunResult":
        """Run the job with this name, and print its progress. Options that do not go together raise `BadInput`."""
        from hedgerow.engines.installation import require_ray, require_services

        if self.federation is not None:  # before anything slow is imported
            require_services()
            print(f"Asking the sites of {self.federation} to {job}", file=sys.stderr, flush=True)
        elif self.flower:
            require_ray()
            print("Starting Flower's simulation", file=sys.stderr, flush=True)
        config = self._checked_config(job)
        with _progress():
            return self._dispatch(config)

    def _checked_config(self, job: str) -> dict[str, Any]:
        """Refuse options that do not go together, and make the paths absolute for another process."""
        from hedgerow.settings import resolve_run
        from hedgerow.settings.common import TOPOLOGIES

        config = self.config | {"job": job}
        launch, settings = resolve_run(config)
        if settings.needs_target and not settings.target and job != "describe":
            raise BadInput("Name the column to predict with --target.")
        if launch.files or (self.files and self.federation):
            raise BadInput("Give the files as arguments, or give --federation, whose sites name their own files.")
        if settings.site_column and self.federation:
            raise BadInput("--site-column simulates sites from one file, and --federation has real ones. Keep one.")
        for key in ("wait", "only", "quorum"):
            if getattr(launch, key) and not self.federation:
                raise BadInput(f"--{key} is for real sites, which may be absent. Give --federation, or leave it out.")
        if settings.epsilon is not None:
            from hedgerow.jobs.private.reading import prepared

            config = prepared(config)
        edge_file = None if settings.topology in TOPOLOGIES else settings.topology
        paths = {"out": launch.out, "model": launch.model, "topology": edge_file}
        return config | {key: str(Path(path).absolute()) for key, path in paths.items() if path}

    def _dispatch(self, config: dict[str, Any]) -> "RunResult":
        if self.federation is not None:
            from hedgerow.federation.folder import Federation

            return Federation.open(self.federation).run(config)
        if self.flower:
            from hedgerow.engines.launcher import simulate

            return simulate(self.files, config)
        with _loading():
            from hedgerow.engines.embedded import run_job

        return run_job(self.files, config)


@contextmanager
def _loading() -> Iterator[None]:
    """Exempt what is imported from garbage collection, which would spend a tenth of a short run on it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Progress(logging.Handler):
    """Prints every round of a short run, a round a second of a long one, and whatever else is said."""

    def __init__(self) -> None:
        super().__init__()
        self._rounds, self._last = 0, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        from hedgerow.coordinator.events import RoundLine

        is_round = isinstance(record.msg, RoundLine)
        if is_round:
            self._rounds += 1
        if not is_round or self._rounds <= _ROUNDS_ALWAYS_SHOWN or time.monotonic() - self._last >= 1:
            self._last = time.monotonic()
            print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def _progress() -> Iterator[None]:
    logger, handler = logging.getLogger("hedgerow"), _Progress()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
