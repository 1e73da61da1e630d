"""What the sites in one process share for the length of a run: settings, parsed files and common results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context

from hedgerow.data import demo
from hedgerow.data.cells import name_key
from hedgerow.data.rows import groups_of, require_columns
from hedgerow.data.splits import deal, hide_labels
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.errors import BadInput
from hedgerow.exchange.replay import SharedResults
from hedgerow.exchange.site import Site
from hedgerow.settings import Launch, Settings, resolve_run
from hedgerow.storage.records import Integers

WORKSPACES: dict[str, "Workspace"] = {}


@dataclass
class Workspace:
    """The embedded engine registers one, with its DataFrames. Elsewhere a process makes its own from the run config."""

    launch: Launch
    settings: Settings
    sources: dict[str, Source]
    covariances: Mapping[str, Covariances] = field(default_factory=dict)
    function: Callable[[Site], Any] | None = None  # runs in place of a job
    results: dict[int, Any] = field(default_factory=dict)
    memos: dict[int, dict[Hashable, Any]] = field(default_factory=lambda: defaultdict(dict))
    commons: SharedResults = field(default_factory=SharedResults)
    last_error: Exception | None = None
    _tables: dict[int, Table] = field(default_factory=dict)
    _fingerprint: tuple[object, str] = (None, "")

    @classmethod
    def of(cls, context: Context) -> "Workspace":
        key = str(context.node_config.get("workspace", context.run_id))
        if key not in WORKSPACES:
            launch, settings = resolve_run(context.run_config)
            sources = name_files(launch.files)
            if not sources and "site" not in context.node_config:
                sources = {"breast-cancer": demo.demo_table()}
                settings = settings.model_copy(update={"target": settings.target or (demo.TARGET,)})
            WORKSPACES[key] = cls(launch, settings, sources)
        return WORKSPACES[key]

    def site_name(self, position: int, count: int) -> str:
        return list(self.sources)[position] if len(self.sources) == count else f"site-{position + 1}"

    def owns_file(self, position: int) -> bool:
        """Whether a site speaks for a whole file. Of the sites that one file is dealt to, the first does."""
        return len(self.sources) != 1 or position == 0

    def fingerprint(self, table: Table) -> str:
        if self._fingerprint[0] is not table.columns:  # sites dealt from one file share its columns
            self._fingerprint = table.columns, table.fingerprint()
        return self._fingerprint[1]

    def table(self, position: int, count: int, text: Sequence[str] = ()) -> Table:
        """A simulated site's table: its own file, or its share of the one file."""
        if position not in self._tables:
            name, source = list(self.sources.items())[position if len(self.sources) == count else 0]
            whole = load_table(source, self.settings, text, self.covariances.get(name))
            if len(self.sources) == count:
                self._tables[position] = _hide_labels(whole)
            else:
                settings = self.settings
                parts = deal(
                    _strata(whole), count, settings.split, settings.seed, settings.dirichlet_alpha, groups_of(whole)
                )
                self._tables = dict(enumerate(map(_hide_labels(whole).take, parts)))
        return self._tables[position]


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
    require_columns(table, table.settings.target, "which --target names")
    return table.keys(table.settings.target[0])[0] if table.settings.target else np.full(len(table), -1)


def _hide_labels(table: Table) -> Table:
    settings = table.settings
    if settings.labelled == 1:
        return table
    hidden = hide_labels(_strata(table), settings.labelled, settings.seed)
    blanked = {key: table.columns[key].mask(hidden) for key in map(name_key, settings.target)}
    return replace(table, columns=table.columns | blanked)
