"""Who a node is, and where its data and work folder are."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from flwr.app import Context

from hedgerow.data.table import Table, load_table
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import Hello
from hedgerow.node.config import SiteConfig
from hedgerow.node.policy import Policy
from hedgerow.node.simulated import Workspace
from hedgerow.run_folder import unfinished_folder


class Holding:
    """A deployed site takes every path from its own `site.toml`. Only a simulation takes them from the run config."""

    def __init__(self, context: Context, hello: Hello) -> None:
        self.workspace = Workspace.of(context)
        self.settings, self.launch = self.workspace.settings, self.workspace.launch
        self.config: SiteConfig | None = None
        self.policy = Policy()
        self.position = 0
        self.ledger: Path | None = None
        self.results: Path | None = None
        self.checkpoints: Path | None = None
        self._sites = hello.sites
        if "site" in context.node_config:
            self._deploy(SiteConfig.read(Path(str(context.node_config["site"]))), plain_name(hello.run))
        elif "partition-id" in context.node_config:
            self._simulate(int(context.node_config["partition-id"]), context.run_id, "workspace" in context.node_config)
        else:
            raise BadInput("A node has no `site` in its node config. Start it with `hedgerow site start`.")
        self.masked = self.settings.masks(self.config is not None, hello.sites)

    def _deploy(self, config: SiteConfig, run: str) -> None:
        self.config, self.policy, self.name = config, config.policy, config.name
        self.ledger = config.work / "ledger.txt"
        self.results = config.work / "runs" / run
        self.checkpoints = config.work / "checkpoints" / run

    def _simulate(self, position: int, run_id: int, embedded: bool) -> None:
        self.position, self.name = position, self.workspace.site_name(position, self._sites)
        if (out := self.launch.folder(run_id, embedded)) is not None:
            self.results = unfinished_folder(out) / "sites" / quote(self.name, safe=" ").replace(".", "%2E")
            self.ledger = self.results / "ledger.txt"
            self.checkpoints = unfinished_folder(out) / "checkpoints"

    def table(self, text: Sequence[str] = ()) -> Table:
        """The site's table, if its policy admits the run."""
        with self.naming():
            table = (
                self._own_table(self.config, text)
                if self.config
                else self.workspace.table(self.position, self._sites, text)
            )
            self.policy.admit(table, self._sites, self.masked, names_categories=self.launch.job != "evaluate")
            return table

    def _own_table(self, config: SiteConfig, text: Sequence[str]) -> Table:
        if self.launch.files or self.settings.sites or self.settings.labelled < 1:
            raise BadInput("A deployed site reads only its own file, and refuses the keys files, sites and labelled.")
        path = config.evaluation_data if self.launch.job == "evaluate" else config.data
        if path is None:
            raise BadInput("Its site.toml names no `evaluation-data`. Add the file on which models may be scored.")
        try:
            return load_table(path, self.settings, text)
        except BadInput as error:  # a reader's message may quote any cell
            raise BadInput("Its data file cannot be read as a table. The site's ledger says why.", str(error)) from None

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Say whose data a refusal is about."""
        try:
            yield
        except BadInput as error:
            sources = self.workspace.sources
            owner = f"Site {self.name!r}" if self.config or len(sources) != 1 else next(iter(sources))
            raise error.about(owner) from None


def plain_name(name: str) -> str:
    """A name from the server, which must not lead out of the work folder."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise BadInput(f"The server sent {name!r}, which cannot name a run or a checkpoint.")
    return name
