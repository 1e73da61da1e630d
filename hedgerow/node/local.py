"""What a node holds for one run, and the steps in which a deployed site and a simulated one differ.

A deployed site (`deployed.py`) distrusts the coordinator and keeps everything on its own disk. A simulated one
(`simulated.py`) holds the user's own rows, so it has nobody to guard them from.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from hedgerow.data.coded import CodedTable
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import strictest
from hedgerow.disclosure.identifiers import Identifiers, find_identifiers
from hedgerow.errors import BadInput
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.protocol import Member, Turn
from hedgerow.exchange.replay import Ask, SharedResults
from hedgerow.jobs.earlier_runs import Memory
from hedgerow.jobs.job import Job
from hedgerow.jobs.results import JobResult
from hedgerow.models.model import Model
from hedgerow.node.budget import Budget, SessionAccount
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.ledger import Ledger
from hedgerow.node.policy import Policy
from hedgerow.settings import Settings

if TYPE_CHECKING:
    from hedgerow.node.run import SiteRun


class LocalSite(ABC):
    """A site's name, rules, table and files, for one message of one run.

    Attributes
    ----------
    deployed
        Whether this is a real site. The coordinator is told so in the greeting.
    name, position
        The site's name, and its place among simulated sites. Deployed sites are ordered by name alone.
    owner
        What a refusal calls the site, or the file that it was dealt from.
    owns_file
        Whether it is the site that reports what was left out of its file.
    job, settings
        What the run asks for.
    policy
        What the site allows.
    masked
        Whether the run hides what the sites send from the coordinator.
    has_keys
        Whether the site makes a key for each session.
    knows_its_peers
        Whether it can tell that the other sites are real, and not made up by the coordinator.
    store, ledger, account
        Its journal and keys, its list of what it has sent, and its account of its privacy loss.
    memo, shared
        What `Site.cached` and `Site.shared` keep in this process.
    """

    deployed: ClassVar[bool]
    name: str
    position: int
    owner: str
    owns_file: bool
    job: Job
    settings: Settings
    policy: Policy
    masked: bool
    has_keys: bool
    knows_its_peers: bool
    store: CheckpointStore
    ledger: Ledger
    account: Budget | SessionAccount
    memo: dict[Hashable, Any]
    shared: SharedResults

    @property
    def floor(self) -> int:
        """The fewest rows, or groups, behind a figure of this site's own."""
        return strictest(self.settings.min_category_count, self.policy.floor)

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Make a refusal that is raised within say whose data it is about."""
        try:
            yield
        except BadInput as error:
            raise error.about(self.owner) from None

    # From one message to the next. A simulation's sites keep their tables and memos for the whole run.

    def go_on_from(self, stamp: str) -> None:  # noqa: B027
        """Take up the `memo` of the last message, if that left the journal with this stamp."""

    def hold(self, stamp: str) -> None:  # noqa: B027
        """Keep the table and the `memo` for the next message, which is to go on from the journal with this stamp."""

    # The table

    @abstractmethod
    def read_table(self, model: Model | None) -> Table:
        """Read the site's table, each column as its cells suggest, or as the saved model that the job brings needs."""

    @abstractmethod
    def read_coded(self) -> CodedTable:
        """Read the site's table cell by cell, under the run's codebook."""

    def fingerprint(self, table: Table) -> str:
        """Give a digest that tells whether the site's data has changed."""
        return table.fingerprint()

    def written(self) -> str:
        """Say when the table of `read_coded` was last written, whatever it holds. A simulation's is the user's own."""
        return ""

    def revision(self) -> str:
        """Digest the code that writes the site's journal, unless that is the coordinator's, as in a simulation."""
        return ""

    def disguised(self, fingerprint: str, lasting: bool = False) -> str:
        """Give the form in which a fingerprint leaves: for this run, or `lasting`. A simulation's is the user's own."""
        return fingerprint

    def identifiers(self, table: Table) -> Identifiers:
        """Find the columns that are identifiers, among them those that the policy declares."""
        try:
            return find_identifiers(table, self.policy.identifiers)
        except BadInput as error:  # the file is read again, and a reader's message may quote any cell
            raise BadInput("Its data file cannot be searched for identifiers.", str(error)) from None

    @abstractmethod
    def check_header(self, table: Table) -> None:
        """Refuse a file whose column names, which go to the coordinator, may be someone's row."""

    @abstractmethod
    def check_model(self, table: Table, model: Model) -> None:
        """Refuse a model that reads an identifier, which its scores and warnings would tell of."""

    @abstractmethod
    def check_unchanged(self, table: Table, fingerprint: str) -> None:
        """Refuse to go on if the table no longer has the fingerprint of the greeting."""

    # The other sites

    def perturbation(self) -> Perturbation:
        """Make what draws the site's noise. A simulated site's follows from the run's seed."""
        return Perturbation(str(self.settings.seed).encode(), rehearsed=True)

    @abstractmethod
    def require_approval(self, run: "SiteRun") -> None:
        """Return only if the site's people have approved this very run."""

    @abstractmethod
    def vouch_for(self, mask_key: str) -> tuple[str, str]:
        """Give the site's public identity, and its signature on this session's masking key."""

    @abstractmethod
    def consent(self) -> str:
        """Give the site's signed consent that the run go on without it, or nothing if it does not consent."""

    @abstractmethod
    def admit_participants(self, members: Sequence[Member], turn: Turn) -> None:
        """Refuse masking keys that are not each signed by a site of its own, and other sites than the last session's.

        The totals of two sessions with different sites could be subtracted.
        """

    def memory(self) -> Memory | None:
        """Open the site's memory of its runs, if this ordinary run belongs in it. A simulated site has none."""
        return None

    # What stays at home

    @abstractmethod
    def keep_for_report(self, asks: Sequence[Ask]) -> None:
        """Put aside what the site's own report will need of this round's payloads."""

    @abstractmethod
    def keep_model(self, run: "SiteRun", joint: Model) -> None:
        """Write what the site keeps of a trained model, such as its adaptation and its predicted labels."""

    @abstractmethod
    def write_report(self, run: "SiteRun", result: JobResult, withheld: bool) -> None:
        """Write the site's own report. `withheld` says whether its figures were kept from the others."""

    @abstractmethod
    def end_session(self, final: bool) -> None:
        """Delete what only a resumed run would need, if there can be none. A `final` session is the run's last."""


def text_columns(model: Model | None) -> list[str]:
    """Name the columns whose cells keep their spelling, because a saved model knows them as categories."""
    return [column.name for column in model.schema.categorical] if model else []
