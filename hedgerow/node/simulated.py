"""Simulated sites. They take their files from the run config, and those in one process share what they can."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.data import demo
from hedgerow.data.cells import name_key
from hedgerow.data.coded import load_coded
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.rows import groups_of, require_columns
from hedgerow.data.splits import deal, hide_labels, split_by_column
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.disclosure.identifiers import Identifiers, find_identifiers
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import wrong_node_count
from hedgerow.exchange.replay import SharedResults
from hedgerow.jobs import job_for
from hedgerow.jobs.job import Job
from hedgerow.jobs.patients import grouped, repeated_identifier
from hedgerow.jobs.private.reading import columns_read
from hedgerow.node.local import LocalSite
from hedgerow.node.policy import TRUSTING_RULES, Policy
from hedgerow.outcomes import KINDS
from hedgerow.run_folder.ownership import CHECKPOINTS, LEDGER, SITES, site_folder, unfinished_folder
from hedgerow.settings import Launch, Settings, resolve_run
from hedgerow.storage.records import Integers

SIMULATIONS: dict[str, "Simulation"] = {}


@dataclass
class Simulation:
    """The settings, parsed files and common results of one run, for as long as the process lives.

    The embedded engine registers one, with its DataFrames. Under `flwr run`, a process makes its own.
    """

    launch: Launch
    settings: Settings
    sources: dict[str, Source]
    job: Job
    covariances: Mapping[str, Covariances] = field(default_factory=dict)
    memos: dict[int, dict[Hashable, Any]] = field(default_factory=lambda: defaultdict(dict))
    shared: SharedResults = field(default_factory=SharedResults)
    _tables: dict[int, Table] = field(default_factory=dict)
    _fingerprint: tuple[object, str] = (None, "")
    identifiers: tuple[object, Identifiers] = field(default_factory=lambda: (None, {}))

    @classmethod
    def of(cls, key: str, run_config: Mapping[str, Any]) -> "Simulation":
        if key not in SIMULATIONS:
            launch, settings = resolve_run(run_config)
            if not (sources := name_files(launch.files)):
                sources = {"breast-cancer": demo.demo_table()}
                settings = settings.model_copy(update={"target": settings.target or (demo.TARGET,)})
            SIMULATIONS[key] = cls(launch, settings, sources, job_for(launch.job, settings))
        return SIMULATIONS[key]

    @cached_property
    def natural_sites(self) -> dict[str, Integers]:
        """The rows of each site that `site-column` names. Without that key there are none."""
        if not self.settings.site_column:
            return {}
        if len(self.sources) > 1:
            raise BadInput(
                f"--site-column splits one file, but {len(self.sources)} were given, each of which is a site. "
                "Leave --site-column out."
            )
        return split_by_column(next(iter(self.sources.values())), self.settings)

    @property
    def cells_read(self) -> int:
        """The size of the sites' tables, once they have been read."""
        return sum(len(table) * len(table.columns) for table in self._tables.values())

    def count_sites(self) -> int:
        """How many nodes the run needs."""
        if not (files := len(self.sources)):
            raise BadInput("Give at least one data file.")
        if files > 1 and self.settings.sites not in (None, files):
            raise BadInput(
                f"--sites deals out one file, but {files} were given, each of which is a site. Leave --sites out."
            )
        return len(self.natural_sites) or self.settings.sites or files

    def site_name(self, position: int, count: int) -> str:
        if natural := self.natural_sites:
            if len(natural) != count:  # only a site reads the file, so the coordinator could not tell
                raise wrong_node_count(len(natural), count)
            return list(natural)[position]
        return list(self.sources)[position] if len(self.sources) == count else f"site-{position + 1}"

    def fingerprint(self, table: Table) -> str:
        if self._fingerprint[0] is not table.columns:  # sites dealt from one file share its columns
            self._fingerprint = table.columns, table.fingerprint()
        return self._fingerprint[1]

    def table(self, position: int, count: int, text: Sequence[str] = ()) -> Table:
        """A simulated site's table: its own file, or its share of the one file."""
        if position not in self._tables:
            name, source = list(self.sources.items())[position if len(self.sources) == count else 0]
            if self.settings.epsilon is None:
                whole = load_table(source, self.settings, text, self.covariances.get(name), SiteReading(name))
            else:
                whole = load_coded(source, self.settings, columns_read(self.settings, self.job.name), SiteReading(name))
            if self.natural_sites:
                self._tables = dict(enumerate(map(_hide_labels(whole).take, self.natural_sites.values())))
            elif len(self.sources) == count:
                self._tables[position] = _hide_labels(whole)
            else:
                settings, strata = self.settings, _strata(whole)
                groups = groups_of(self._by_patient(whole))
                parts = deal(strata, count, settings.split, settings.seed, settings.dirichlet_alpha, groups)
                self._tables = dict(enumerate(map(_hide_labels(whole).take, parts)))
        return self._tables[position]

    def _by_patient(self, whole: Table) -> Table:
        """The file in the groups that the run will take, since the rows of a group must be dealt to one site."""
        if self.settings.epsilon is not None:
            return whole
        self.identifiers = whole.columns, find_identifiers(whole)
        return grouped(whole, repeated_identifier(whole, self.identifiers[1]))


class SimulatedSite(LocalSite):
    """One site of a simulation. Its folders lie in the unfinished run folder, if the run has one."""

    policy = Policy.model_validate(TRUSTING_RULES)

    def __init__(self, simulation: Simulation, position: int, count: int, out: Path | None) -> None:
        self._simulation, self._count, self.position = simulation, count, position
        self.job, self.settings = simulation.job, simulation.settings
        self.masked = self.settings.masks(False, count)
        self.memo, self.shared = simulation.memos[position], simulation.shared
        self.name, one_file = simulation.site_name(position, count), len(simulation.sources) == 1
        dealt = one_file and not simulation.natural_sites
        self.owner = next(iter(simulation.sources)) if dealt else f"Site {self.name!r}"
        self.owns_file = not one_file or position == 0  # the first site speaks for a file that was dealt out
        if out is not None:
            self.results = site_folder(unfinished_folder(out) / SITES, self.name)
            self.ledger, self.checkpoints = self.results / LEDGER, unfinished_folder(out) / CHECKPOINTS

    def table(self, text: Sequence[str]) -> Table:
        return self._simulation.table(self.position, self._count, text)

    def fingerprint(self, table: Table) -> str:
        return self._simulation.fingerprint(table)

    def identifiers(self, table: Table) -> Identifiers:
        if self._simulation.identifiers[0] is not table.columns:  # once for all the sites dealt from one file
            self._simulation.identifiers = table.columns, super().identifiers(table)
        return self._simulation.identifiers[1]


def name_files(files: Sequence[str | Path]) -> dict[str, Source]:
    """A site is called after its file or, where that is not enough, its file's folder too."""
    paths = [Path(file) for file in files]
    if twice := [path for path, times in Counter(path.resolve() for path in paths).items() if times > 1]:
        raise BadInput(f"{twice[0]} is given twice. Each file is one site.")
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    nested = [f"{path.absolute().parent.name}-{stem}" for path, stem in zip(paths, stems, strict=True)]
    numbered = [f"{stem}-{number}" for number, stem in enumerate(stems, start=1)]
    names = next(names for names in (stems, nested, numbered) if len(set(names)) == len(paths))
    return dict(zip(names, paths, strict=True))


def _strata(table: Table) -> Integers:
    require_columns(table, targets := table.settings.target, "which --target names")
    return KINDS[table.settings.outcome].strata_to_deal(table, targets[0]) if targets else np.full(len(table), -1)


def _hide_labels(table: Table) -> Table:
    settings = table.settings
    if settings.labelled == 1:
        return table
    hidden = hide_labels(_strata(table), settings.labelled, settings.seed)
    blanked = {key: table.columns[key].mask(hidden) for key in map(name_key, settings.label_columns)}
    return replace(table, columns=table.columns | blanked)
