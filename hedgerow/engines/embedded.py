"""Run the real ServerApp and ClientApp in this process."""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_private_key
from flwr.app import UserConfig

from hedgerow import client_app, run_folder, server_app
from hedgerow.data.criteria import included
from hedgerow.data.table import Covariances, Source, Table
from hedgerow.engines.grid import PUBLIC_KEY, scalar_config
from hedgerow.engines.threaded import ThreadedGrid
from hedgerow.exchange.site import Site
from hedgerow.jobs import job_for
from hedgerow.jobs.adapting import adapt_after_training
from hedgerow.jobs.job import Job
from hedgerow.jobs.private.reading import prepared
from hedgerow.jobs.results import RunResult
from hedgerow.messages import from_content
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.model import Model
from hedgerow.node.config import SiteConfig
from hedgerow.node.results import predicted_labels
from hedgerow.node.simulated import SIMULATIONS, Simulation, name_files
from hedgerow.settings import resolve_run
from hedgerow.storage.records import unpack

T = TypeVar("T")
Sources = Sequence[Source] | Mapping[str, Source]


@dataclass
class Run:
    """A finished training run.

    Attributes
    ----------
    model
        The joint model, which was fitted on every label.
    metrics
        What `metrics.json` holds. docs/metrics.md lists the keys.
    tables
        Each site's table, by the site's name.

    Examples
    --------
    >>> frame = pd.DataFrame({"dose": range(20), "cured": ["no"] * 10 + ["yes"] * 9 + [None]})
    >>> run = train({"north": frame}, {"target": "cured", "method": "glm", "folds": 0})
    >>> run.labels["north"][["source_row", "cured_predicted"]].to_numpy().tolist()
    [[20, 'yes']]
    """

    model: Model
    metrics: dict[str, Any]
    tables: dict[str, Table] = field(repr=False)

    @cached_property
    def adaptations(self) -> dict[str, Adaptation]:
        """What each site fits to its own labels after training. A run of one site has none."""
        found = {name: adapt_after_training(self.model, table, len(self.tables)) for name, table in self.tables.items()}
        return {name: adaptation for name, adaptation in found.items() if adaptation is not None}

    @cached_property
    def site_models(self) -> dict[str, Model]:
        """The model adapted to each site, as `hedgerow.load(out, site)` returns it."""
        return {name: self.model.adapted(self.adaptations.get(name)).at_site(name) for name in self.tables}

    @cached_property
    def labels(self) -> dict[str, pd.DataFrame]:
        """Each site's unlabelled rows, with the labels that its adapted model predicts."""
        return {name: predicted_labels(self.site_models[name], table) for name, table in self.tables.items()}

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the run folder `out`. One that exists is refused with `BadInput`, unless `overwrite` is set."""
        run_folder.save(self.model, self.metrics, Path(out), overwrite, self.adaptations)


def train(sources: Sources, config: Mapping[str, Any], covariances: Mapping[str, Covariances] | None = None) -> Run:
    """Train across simulated sites in this process, as `hedgerow train` does.

    Parameters
    ----------
    sources
        Paths or DataFrames, one for each site, in a list or by the sites' names. `sites` or `site-column`
        splits a single one.
    config
        The keys of docs/settings.md. With `out`, the run folder is written too.
    covariances
        The covariance of each row's error, by the name of the source that holds the rows.

    Returns
    -------
    Run

    Raises
    ------
    BadInput
        If a key or a table is refused.
    RunFailed
        If a site fails.

    Examples
    --------
    >>> frame = pd.DataFrame({"dose": range(20), "cured": ["no"] * 10 + ["yes"] * 10})
    >>> sites = {"north": frame[::2], "south": frame[1::2]}
    >>> run = train(sites, {"target": "cured", "method": "glm", "folds": 0})
    >>> [site["name"] for site in run.metrics["sites"]], run.model.schema.rows
    (['north', 'south'], 20)
    """
    config = prepared(config)
    simulation, count = _simulation(sources, config)
    simulation.covariances = covariances or {}
    result = _simulate(simulation, count, config)
    assert result.model is not None
    tables = {simulation.site_name(position, count): included(simulation.tables[position]) for position in range(count)}
    return Run(result.model, result.metrics, tables)


def run_job(sources: Sources, config: Mapping[str, Any]) -> RunResult:
    """Run the job that the key `job` names, at simulated sites. It takes and refuses what `train` does."""
    config = prepared(config)
    return _simulate(*_simulation(sources, config), config)


def run_as_deployed(site_configs: Sequence[Path], config: Mapping[str, Any]) -> RunResult:
    """Run sites from their own `site.toml` files, with their policies, keys and work folders, but with no network."""
    nodes: list[UserConfig] = [{"site": str(path), "installed": True, **_admitted_as(path)} for path in site_configs]
    return _run(nodes, prepared(config))


def _admitted_as(site_config: Path) -> dict[str, str]:
    """Read the name and key that a federation would have admitted. A faulty file is for the site itself to report."""
    admitted = {"name": ""}
    with suppress(OSError, ValueError):
        config = SiteConfig.read(site_config)
        admitted["name"] = config.name
        key = load_ssh_private_key(config.identity.read_bytes(), None).public_key()
        admitted[PUBLIC_KEY] = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    return admitted


def run_at_sites(function: Callable[[Site], T], count: int, **config: Any) -> list[T]:
    """Run a plain function at `count` sites, through the real journal, gate and strategies, and list its results."""
    results: dict[int, T] = {}
    job = Job("run a function", lambda site, _: results.update({site.index: function(site)}))
    _simulate(Simulation(*resolve_run(config), {"none": pd.DataFrame({"none": range(count)})}, job), count, config)
    return [results[index] for index in range(count)]


def _simulation(sources: Sources, config: Mapping[str, Any]) -> tuple[Simulation, int]:
    if not isinstance(sources, Mapping):
        paths = [Path(source) for source in sources if not isinstance(source, pd.DataFrame)]
        numbered = {f"site-{number}": source for number, source in enumerate(sources, start=1)}
        sources = name_files(paths) if len(paths) == len(sources) else numbered
    launch, settings = resolve_run(config)
    simulation = Simulation(launch, settings, dict(sources), job_for(launch.job, settings))
    return simulation, simulation.count_sites()


def _simulate(simulation: Simulation, count: int, config: Mapping[str, Any]) -> RunResult:
    key = uuid.uuid4().hex
    SIMULATIONS[key] = simulation
    try:
        return _run([{"partition-id": position, "simulation": key} for position in range(count)], config, simulation)
    finally:
        del SIMULATIONS[key]


def _run(nodes: Sequence[UserConfig], config: Mapping[str, Any], simulation: Simulation | None = None) -> RunResult:
    with _quiet_flower(), ThreadedGrid(client_app.app, nodes, scalar_config(config)) as grid:
        grid.simulation = simulation
        server_app.app(grid, grid.server_context)
    return cast(RunResult, unpack(from_content(grid.server_context.state, "result")["result"]))


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """Flower's strategies log every round, which the progress line already shows."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
