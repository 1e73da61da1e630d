"""What a node holds for one run, whether it is deployed or simulated."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hedgerow.data.table import Table
from hedgerow.disclosure.identifiers import Identifiers, find_identifiers
from hedgerow.errors import BadInput
from hedgerow.exchange.replay import SharedResults
from hedgerow.jobs.job import Job
from hedgerow.node.config import SiteConfig
from hedgerow.node.policy import Policy
from hedgerow.settings import Settings


class LocalSite(ABC):
    """A site's name, rules, table and folders.

    `config` is a deployed site's `site.toml`. `owner` names the site, or its file, in a refusal. `results` is the
    folder for its adaptation and predicted labels. `memo` and `shared` hold what `Site.cached` and `Site.shared` keep
    in this process.
    """

    name: str
    owner: str
    job: Job
    settings: Settings
    masked: bool
    memo: dict[Hashable, Any]
    shared: SharedResults
    position = 0
    owns_file = True
    policy: Policy
    config: SiteConfig | None = None
    ledger: Path | None = None
    results: Path | None = None
    checkpoints: Path | None = None

    @abstractmethod
    def table(self, text: Sequence[str]) -> Table:
        """The site's table. The columns in `text` keep their spelling."""

    @property
    def floor(self) -> int:
        """The fewest rows, or groups, behind a figure of this site's own."""
        return max(self.settings.min_category_count, self.policy.floor)

    def fingerprint(self, table: Table) -> str:
        """What tells whether the site's data has changed."""
        return table.fingerprint()

    def identifiers(self, table: Table) -> Identifiers:
        """The columns that the site finds or declares to be identifiers."""
        try:
            return find_identifiers(table, self.policy.identifiers)
        except BadInput as error:  # the file is read again, and a reader's message may quote any cell
            raise BadInput("Its data file cannot be searched for identifiers.", str(error)) from None

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Say whose data a refusal is about."""
        try:
            yield
        except BadInput as error:
            raise error.about(self.owner) from None
