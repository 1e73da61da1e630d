"""Simulated sites, which take their files from the run config. Those in one process share what they can."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from hedgerow.data import demo
from hedgerow.data.cells import name_key
from hedgerow.data.coded import CodedTable, load_coded
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.rows import groups_of, require_columns
from hedgerow.data.splits import deal, hide_labels, split_by_column
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.disclosure.identifiers import Identifiers, find_identifiers
from hedgerow.errors import BadInput, policy_refusal
from hedgerow.exchange.protocol import Hello, Member, Turn, wrong_node_count
from hedgerow.exchange.replay import Ask, SharedResults
from hedgerow.jobs import job_for
from hedgerow.jobs.job import Job
from hedgerow.jobs.patients import grouped, repeated_identifier
from hedgerow.jobs.private.reading import columns_read
from hedgerow.jobs.results import JobResult
from hedgerow.models.model import Model
from hedgerow.node.budget import SessionAccount
from hedgerow.node.checkpoints import StateStore
from hedgerow.node.ledger import Ledger
from hedgerow.node.local import LocalSite, text_columns
from hedgerow.node.policy import TRUSTING_RULES, Policy
from hedgerow.node.results import write_adapted
from hedgerow.node.run import SiteRun
from hedgerow.outcomes import KINDS
from hedgerow.run_folder import load
from hedgerow.run_folder.ownership import CHECKPOINTS, LEDGER, SITES, site_folder, unfinished_folder
from hedgerow.settings import Launch, Settings, resolve_run
from hedgerow.storage.records import Integers

SIMULATIONS: dict[str, "Simulation"] = {}


@dataclass
class Simulation:
    """What the simulated sites of one run share, for as long as the process lives.

    The embedded engine registers one in `SIMULATIONS`, with its DataFrames. Under `flwr run`, each process makes one.

    Attributes
    ----------
    launch, settings, job
        What the run asks for.
    sources
        The files or DataFrames, by name. There is one for each site, or a single one that is split among them.
    covariances
        The covariance of each row's error, by the name of its source.
    tables
        The table of each site that has been read so far, by its position.
    memos, shared
        What `Site.cached` keeps for each position, and what `Site.shared` keeps for all.
    """

    launch: Launch
    settings: Settings
    sources: dict[str, Source]
    job: Job
    covariances: Mapping[str, Covariances] = field(default_factory=dict)
    tables: dict[int, Table] = field(default_factory=dict)
    memos: dict[int, dict[Hashable, Any]] = field(default_factory=lambda: defaultdict(dict))
    shared: SharedResults = field(default_factory=SharedResults)
    # Sites that are dealt from one file share its columns. Each of these holds those columns, and what was found.
    _fingerprint: tuple[object, str] = (None, "")
    _identifiers: tuple[object, Identifiers] = field(default_factory=lambda: (None, {}))

    def __post_init__(self) -> None:
        # A file is split into sites before any message brings the model, and must be read in one way throughout.
        if self.job.needs_model and self.launch.model is not None:
            self.settings = self.settings.under(load(self.launch.model).reading_rules)

    @classmethod
    def of(cls, key: str, run_config: Mapping[str, Any]) -> "Simulation":
        """Find the simulation with this key, or make it. A run that names no file gets the demo's table."""
        if key not in SIMULATIONS:
            launch, settings = resolve_run(run_config)
            sources = name_files(launch.files)
            if not sources:
                sources = {"digits": demo.demo_table()}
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
        return sum(len(table) * len(table.columns) for table in self.tables.values())

    def count_sites(self) -> int:
        """Work out how many nodes the run needs."""
        files = len(self.sources)
        if not files:
            raise BadInput("Give at least one data file.")
        if files > 1 and self.settings.sites not in (None, files):
            raise BadInput(
                f"--sites deals out one file, but {files} were given, each of which is a site. Leave --sites out."
            )
        return len(self.natural_sites) or self.settings.sites or files

    def site_name(self, position: int, count: int) -> str:
        """Name a site after its value of `site-column` or its file, or else by its number among `count` sites."""
        if self.natural_sites:
            if len(self.natural_sites) != count:  # only a site reads the file, so the coordinator could not tell
                raise wrong_node_count(len(self.natural_sites), count)
            return list(self.natural_sites)[position]
        return list(self.sources)[position] if len(self.sources) == count else f"site-{position + 1}"

    def table(self, position: int, count: int, model: Model | None = None) -> Table:
        """Read a site's own file, or its share of the one file, in the ordinary way."""
        if position not in self.tables:
            name, source = self._source(position, count)
            whole = load_table(
                source, self.settings, text_columns(model), self.covariances.get(name), SiteReading(name)
            )
            self._share_out(whole, position, count, self._by_patient)
        return self.tables[position]

    def coded_table(self, position: int, count: int) -> CodedTable:
        """Read a site's own file, or its share of the one file, under the run's codebook."""
        if position not in self.tables:
            name, source = self._source(position, count)
            whole = load_coded(source, self.settings, columns_read(self.settings, self.job.name), SiteReading(name))
            self._share_out(whole, position, count, in_groups=lambda table: table)
        return cast(CodedTable, self.tables[position])

    def fingerprint(self, table: Table) -> str:
        """Give a table's fingerprint, computed once for all the sites that were dealt from its file."""
        if self._fingerprint[0] is not table.columns:
            self._fingerprint = table.columns, table.fingerprint()
        return self._fingerprint[1]

    def identifiers(self, table: Table, find: Callable[[Table], Identifiers]) -> Identifiers:
        """Give a table's identifiers, for which `find` searches once for all the sites dealt from its file."""
        if self._identifiers[0] is not table.columns:
            self._identifiers = table.columns, find(table)
        return self._identifiers[1]

    def _source(self, position: int, count: int) -> tuple[str, Source]:
        return list(self.sources.items())[position if len(self.sources) == count else 0]

    def _share_out(self, whole: Table, position: int, count: int, in_groups: Callable[[Table], Table]) -> None:
        """Give a file to the site at `position`, or split it among all. The rows of a group are dealt to one site."""
        settings = self.settings
        if self.natural_sites:
            shares = list(self.natural_sites.values())
        elif len(self.sources) == count:
            self.tables[position] = _hide_labels(whole)
            return
        else:
            strata, groups = _strata(whole), groups_of(in_groups(whole))
            shares = deal(strata, count, settings.split, settings.seed, settings.dirichlet_alpha, groups)
        visible = _hide_labels(whole)
        self.tables = {place: visible.take(rows) for place, rows in enumerate(shares)}

    def _by_patient(self, whole: Table) -> Table:
        """Put the file's rows in the groups that the run will take, if an identifier repeats."""
        return grouped(whole, repeated_identifier(whole, self.identifiers(whole, find_identifiers)))


class SimulatedSite(LocalSite):
    """One site of a simulation. `LocalSite` describes the steps, many of which only a real site has need of.

    Parameters
    ----------
    simulation
        What the sites share.
    position
        This site's place among them.
    hello
        What opened the session.
    out
        The run folder, if there is one. The site's own files lie in its unfinished folder until the run succeeds.
    state
        What Flower keeps for the node between messages.
    """

    deployed = False
    knows_its_peers = True
    policy = Policy.model_validate(TRUSTING_RULES)

    def __init__(
        self, simulation: Simulation, position: int, hello: Hello, out: Path | None, state: MutableMapping[str, Any]
    ) -> None:
        self._simulation, self._count, self.position = simulation, hello.sites, position
        self.job, self.settings = simulation.job, simulation.settings
        self.masked = self.has_keys = self.settings.masks(deployed=False, sites=hello.sites)
        self.memo, self.shared = simulation.memos[position], simulation.shared
        self.name = simulation.site_name(position, hello.sites)
        one_file = len(simulation.sources) == 1
        dealt = one_file and not simulation.natural_sites
        self.owner = next(iter(simulation.sources)) if dealt else f"Site {self.name!r}"
        self.owns_file = not one_file or position == 0  # the first site speaks for a file that was split
        self._folder = ledger = checkpoints = None
        if out is not None:
            self._folder = site_folder(unfinished_folder(out) / SITES, self.name)
            ledger, checkpoints = self._folder / LEDGER, unfinished_folder(out) / CHECKPOINTS
        self.ledger = Ledger(ledger, hello.run)
        self.store = StateStore(checkpoints, state)
        self.account = SessionAccount(state)

    def read_table(self, model: Model | None) -> Table:
        return self._simulation.table(self.position, self._count, model)

    def read_coded(self) -> CodedTable:
        return self._simulation.coded_table(self.position, self._count)

    def fingerprint(self, table: Table) -> str:
        return self._simulation.fingerprint(table)

    def identifiers(self, table: Table) -> Identifiers:
        return self._simulation.identifiers(table, super().identifiers)

    def check_header(self, table: Table) -> None:
        """The names go only to the user whose file it is."""

    def check_model(self, table: Table, model: Model) -> None:
        """The scores go only to the user whose file it is."""

    def check_unchanged(self, table: Table, fingerprint: str) -> None:
        """The table stays in memory for the whole run."""

    def require_approval(self, run: SiteRun) -> None:
        raise policy_refusal("require-approval", "a simulated site has nobody to ask")

    def vouch_for(self, mask_key: str) -> tuple[str, str]:
        """It has no identity."""
        return "", ""

    def consent(self) -> str:
        """A simulation never goes on without a site."""
        return ""

    def admit_participants(self, members: Sequence[Member], turn: Turn) -> None:
        """Its keys are not signed, and the coordinator's checkpoint already holds a simulation to its sites."""

    def keep_for_report(self, asks: Sequence[Ask]) -> None:
        """It writes no report of its own."""

    def keep_model(self, run: SiteRun, joint: Model) -> None:
        """The joint model itself is in the run folder."""
        if self._folder is not None:
            write_adapted(run, joint, self._folder, reading={})

    def write_report(self, run: SiteRun, result: JobResult, withheld: bool) -> None:
        """The run's report is its user's own."""

    def end_session(self, final: bool) -> None:
        """The coordinator deletes the unfinished folder."""


def name_files(files: Sequence[str | Path]) -> dict[str, Source]:
    """Name each site after its file or, where two names would be the same, after its file's folder too."""
    paths = [Path(file) for file in files]
    twice = [path for path, times in Counter(path.resolve() for path in paths).items() if times > 1]
    if twice:
        raise BadInput(f"{twice[0]} is given twice. Each file is one site.")
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    nested = [f"{path.absolute().parent.name}-{stem}" for path, stem in zip(paths, stems, strict=True)]
    numbered = [f"{stem}-{number}" for number, stem in enumerate(stems, start=1)]
    names = next(names for names in (stems, nested, numbered) if len(set(names)) == len(paths))
    return dict(zip(names, paths, strict=True))


def _strata(table: Table) -> Integers:
    """Give each row's stratum for dealing, which is -1 for a row without a label."""
    targets = table.settings.target
    require_columns(table, targets, "which --target names")
    return KINDS[table.settings.outcome].strata_to_deal(table, targets[0]) if targets else np.full(len(table), -1)


def _hide_labels(table: Table) -> Table:
    """Blank all but the share of the labels that the key `labelled` keeps."""
    settings = table.settings
    if settings.labelled == 1:
        return table
    hidden = hide_labels(_strata(table), settings.labelled, settings.seed)
    blanked = {key: table.columns[key].mask(hidden) for key in map(name_key, settings.label_columns)}
    return replace(table, columns=table.columns | blanked)
