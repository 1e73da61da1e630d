"""A real site. It takes every path from its own `site.toml`, and keeps nothing in memory between messages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hedgerow.data.codebook import Entry, is_inline
from hedgerow.data.coded import PublicRefusal, load_coded
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.notation import Conventions
from hedgerow.data.table import Table, load_table
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import Hello
from hedgerow.exchange.replay import SharedResults
from hedgerow.jobs import job_for
from hedgerow.jobs.private.reading import columns_read
from hedgerow.node.config import SiteConfig
from hedgerow.node.local import LocalSite
from hedgerow.settings import Settings, resolve_run


class DeployedSite(LocalSite):
    """The site that a `site.toml` describes."""

    config: SiteConfig
    ledger: Path
    results: Path
    checkpoints: Path

    def __init__(self, path: Path, run_config: Mapping[str, Any], hello: Hello) -> None:
        self._launch, self.settings = resolve_run(run_config)
        self.job, self.masked = job_for(self._launch.job, self.settings), self.settings.masks(True, hello.sites)
        self.config = config = SiteConfig.read(path)
        self.name, self.owner, self.policy = config.name, f"Site {config.name!r}", config.whole_policy
        self.ledger = config.ledger
        self.results = config.work / "runs" / plain_name(hello.run)
        self.checkpoints = config.checkpoints / plain_name(hello.run)
        self.memo, self.shared = {}, SharedResults()
        self._tables: dict[tuple[str, ...], Table] = {}

    @property
    def resumable(self) -> bool:
        """Whether the run could come back: by `--resume`, which needs a run folder, or by `--wait`."""
        return self.job.writes_folder or self._launch.wait > 0

    def table(self, text: Sequence[str]) -> Table:
        if tuple(text) not in self._tables:  # the table that was approved is the very one that the job gets
            self._tables[tuple(text)] = self._read(text)
        return self._tables[tuple(text)]

    def _read(self, text: Sequence[str]) -> Table:
        if self._launch.files or self.settings.shares_one_file or self.settings.labelled < 1:
            raise BadInput(
                "A deployed site reads only its own file, and refuses the keys files, sites, site-column and labelled."
            )
        if (path := getattr(self.config, self.job.reads.replace("-", "_"))) is None:
            raise BadInput(f"Its site.toml names no `{self.job.reads}`. Add the file that this job may read.")
        columns = None if self.settings.epsilon is None else self._coded_columns()
        try:
            if columns is not None:
                return load_coded(path, self.settings, columns, reading_of(self.config, self.settings))
            return load_table(path, self.settings, text, site=reading_of(self.config, self.settings))
        except PublicRefusal:
            raise
        except BadInput as error:  # a reader's message may quote any cell
            raise BadInput("Its data file cannot be read as a table. The site's ledger says why.", str(error)) from None

    def _coded_columns(self) -> dict[str, Entry]:
        """Whether the file can be read must not depend on the run, which could otherwise learn of it for free."""
        settings = self.settings
        if not is_inline(settings.codebook or ""):
            raise BadInput("A deployed site opens no path from a run. Use `hedgerow train --codebook`, which sends it.")
        if settings.columns or (settings.encoding and not self.config.encoding):
            raise BadInput(
                "In a private run, a site refuses the keys columns and encoding. Its file needs a header, and its "
                "site.toml can name the encoding."
            )
        return columns_read(settings, self.job.name)


def reading_of(config: SiteConfig, settings: Settings) -> SiteReading:
    """How the site reads its file: by its own rules, and by the run's where it has none."""
    own = config.model_dump(include={"encoding", "decimal_mark", "date_order", "sheet"}, exclude_none=True)
    return SiteReading(config.name, config.missing, config.recode, replace(Conventions.of(settings), **own))


def plain_name(name: str) -> str:
    """A name from the server, which must not lead out of the work folder."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise BadInput(f"The server sent {name!r}, which cannot name a run or a checkpoint.")
    return name
