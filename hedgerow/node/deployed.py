"""A real site, which takes every path from its own `site.toml` and needs nothing in memory between messages."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hedgerow
from hedgerow.data.cells import name_key
from hedgerow.data.codebook import is_inline
from hedgerow.data.coded import CodedTable, load_coded
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.notation import Conventions
from hedgerow.data.original import columns_without_rules, header_is_a_row
from hedgerow.data.read.database import Query
from hedgerow.data.table import Table, load_table
from hedgerow.disclosure.identifiers import certain
from hedgerow.errors import BadInput, PublicRefusal, RunFailed, listing, policy_refusal
from hedgerow.exchange import versions
from hedgerow.exchange.masks import derive
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.protocol import KEYED, Hello, Member, Turn, digest_of
from hedgerow.exchange.replay import Ask, SharedResults
from hedgerow.jobs import job_for
from hedgerow.jobs.private.reading import columns_read
from hedgerow.jobs.results import JobResult
from hedgerow.models.base import journal_revision
from hedgerow.models.model import Model
from hedgerow.node import approvals, participants, results
from hedgerow.node.budget import Budget
from hedgerow.node.checkpoints import DiskStore, plain_name
from hedgerow.node.config import SiteConfig
from hedgerow.node.ledger import Event, Ledger
from hedgerow.node.local import LocalSite, text_columns
from hedgerow.node.memory import SiteMemory
from hedgerow.node.policy import columns_read_by
from hedgerow.node.run import SiteRun
from hedgerow.node.snapshots import Snapshots
from hedgerow.run_folder import write_model
from hedgerow.settings import Settings, resolve_run
from hedgerow.storage.records import pack

_APP = "hedgerow/hedgerow"
_INSTALLED_ONLY = "installed-code-only"
_MOST_QUOTED_CHARACTERS = 100  # of a name that the coordinator has chosen


@dataclass
class _Held:
    """What one message of a session has worked out, and the next would otherwise work out again.

    Attributes
    ----------
    basis
        All that it follows from, but for the journal: the session, the settings, `site.toml` and the file's state.
    table, read_as
        The file as it was read, and the settings and text columns with which it was.
    coded, written
        The file under a private run's codebook, and when it had last been written.
    memo, stamp
        What `Site.cached` has kept, and the stamp of the journal that it was worked out from.
    """

    basis: tuple[object, ...]
    table: Table | None = None
    read_as: tuple[object, ...] = ()
    coded: CodedTable | None = None
    written: str = ""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    stamp: str = ""


_HELD: dict[Path, _Held] = {}  # by `site.toml`. Each message takes its site's out, so a failure leaves nothing.


class DeployedSite(LocalSite):
    """The site that a `site.toml` describes. `LocalSite` describes the steps.

    Parameters
    ----------
    path
        The site's `site.toml`.
    run_config
        The run's settings, as the coordinator sent them.
    hello
        What opened the session.

    Attributes
    ----------
    config
        The content of `site.toml`.
    source, file
        The file or query that it names for the run's job, if any; and that file, or the place of the query's snapshot.
    results
        The folder of this run's model, adaptation, labels and report.
    checkpoints
        The folder of this run's journal and keys.
    """

    deployed = True
    position = 0
    owns_file = True
    has_keys = True  # even in a run without masks, since a site also knows the others by their keys
    store: DiskStore

    def __init__(self, path: Path, run_config: Mapping[str, Any], hello: Hello) -> None:
        self._path, self._hello, held = path, hello, _HELD.pop(path, None)
        self._launch, self.settings = resolve_run(run_config)
        self.job = job_for(self._launch.job, self.settings)
        self.masked = self.settings.masks(deployed=True, sites=hello.sites)
        self.config = config = SiteConfig.read(path)
        if self.settings.score and "evaluation-data" not in config.tables:  # no model has learned from its own table
            self.job = replace(self.job, reads="data")
        self.name, self.owner = config.name, f"Site {config.name!r}"
        self.policy = config.whole_policy
        self.knows_its_peers = config.peers is not None
        self.results = config.work / "runs" / plain_name(hello.run)
        self.checkpoints = config.checkpoints / plain_name(hello.run)
        self.store = DiskStore(self.checkpoints)
        self.ledger = Ledger(config.ledger, hello.run)
        self.account = Budget(config.work, self.policy)
        self.source, self._snapshots = config.tables.get(self.job.reads), Snapshots(config.work)
        self._snapshots.renew(hello.run)
        self.file = self._snapshots.path(hello.run, self.source) if isinstance(self.source, Query) else self.source
        basis = pack(hello), dict(run_config), config, _state_of(self.file)
        self._held = held if held is not None and held.basis == basis else _Held(basis)
        self.memo, self.shared = {}, SharedResults()

    def go_on_from(self, stamp: str) -> None:
        if stamp == self._held.stamp:
            self.memo = self._held.memo

    def hold(self, stamp: str) -> None:
        _HELD[self._path] = replace(self._held, memo=self.memo, stamp=stamp)

    def read_table(self, model: Model | None) -> Table:
        """A message reads the file once at most, so the table that was approved is the very one that the job gets."""
        held, text = self._held, text_columns(model)
        settings = self.settings.under(model.reading_rules) if model else self.settings
        if held.table is None or held.read_as != (settings, text):
            path = self._own_file()
            with _reasons_kept_home():
                held.table = load_table(path, settings, text, site=reading_of(self.config, settings))
            held.read_as = settings, text
        return held.table

    def read_coded(self) -> CodedTable:
        held = self._held
        if held.coded is None:
            path = self._own_file()
            self._refuse_reading_keys()
            columns = columns_read(self.settings, self.job.name)
            before = _last_written(path)
            with _reasons_kept_home():
                held.coded = load_coded(path, self.settings, columns, reading_of(self.config, self.settings))
            held.written = digest_of([before, _last_written(path), self.config.reading])
        return held.coded

    def written(self) -> str:
        return self._held.written

    def revision(self) -> str:
        return journal_revision(self.settings.method)

    def disguised(self, fingerprint: str, lasting: bool = False) -> str:
        """It tells only whether the file has changed. A plain digest would confirm a guess at a cell."""
        if not fingerprint:
            return ""
        secret = participants.noise_secret(self.config)
        return KEYED + derive(secret, "" if lasting else self._hello.run, fingerprint).hex()

    def check_header(self, table: Table) -> None:
        given = {name_key(name) for names in table.settings.columns for name in names.split(",")}
        if not table.columns.keys() <= given and header_is_a_row(list(columns_without_rules(table).values())):
            raise BadInput(
                "The first row of its data file looks like data and not like column names. Add a header row.",
                f"The row starts {listing(map(table.spelling, table.columns), 3)}.",
            )

    def check_model(self, table: Table, model: Model) -> None:
        identifiers = certain(self.identifiers(table))
        read = [key for key in columns_read_by(table, model) if key in identifiers]
        if read:
            raise BadInput(f"The model reads {listing(read)}, which is an identifier there. Train again without it.")

    def check_unchanged(self, table: Table, fingerprint: str) -> None:
        if self.disguised(self.fingerprint(table)) != fingerprint:
            raise RunFailed("Its data file changed during the run.")

    def perturbation(self) -> Perturbation:
        """Its secret follows from its private key, so that no seed that the coordinator chooses changes the noise."""
        return Perturbation(participants.noise_secret(self.config))

    def require_approval(self, run: SiteRun) -> None:
        participants.check_named_keys(self._hello, self.config)
        approvals.require_approval(run, approvals.Approvals(self.config.work), str(self.source or ""))

    def vouch_for(self, mask_key: str) -> tuple[str, str]:
        return participants.sign_key(self.config, self._hello, mask_key)

    def consent(self) -> str:
        return participants.sign_consent(self.config, self._hello) if self.policy.allow_going_on_without else ""

    def admit_participants(self, members: Sequence[Member], turn: Turn) -> None:
        participants.verify_keys(members, turn, self.config)
        participants.admit(self.checkpoints, members, self._hello)

    def memory(self) -> SiteMemory | None:
        settings = self.settings
        may_pick_out = settings.where or settings.derive or settings.missing or settings.recode
        is_harmless = self.job.totals == "nothing" and settings.perturb and not may_pick_out
        return None if is_harmless else SiteMemory(self, self._hello)

    def keep_for_report(self, asks: Sequence[Ask]) -> None:
        results.keep_own_terms(self.checkpoints, asks)

    def keep_model(self, run: SiteRun, joint: Model) -> None:
        with run.at_home():
            write_model(joint, self.results)
            results.write_adapted(run, joint, self.results, self.config.reading)

    def write_report(self, run: SiteRun, result: JobResult, withheld: bool) -> None:
        with run.at_home():
            results.write_report(run, result, withheld, self.results, self.checkpoints)
        report = (self.results / results.REPORT).relative_to(self.config.work.parent)
        self.ledger.note(Event.FINISHED, f"its report is {report}")

    def end_session(self, final: bool) -> None:
        can_come_back = self.job.writes_folder or self._launch.wait > 0  # by --resume, or by --wait
        if final or not can_come_back:
            self.store.discard()
            self._snapshots.discard(self._hello.run)
            approvals.Approvals(self.config.work).end(self._hello.run)
            SiteMemory(self, self._hello).end()

    def _own_file(self) -> Path:
        if self._launch.files or self.settings.shares_one_file or self.settings.labelled < 1:
            raise BadInput(
                "A deployed site reads only its own file, and refuses the keys files, sites, site-column and labelled."
            )
        if self.source is None:
            raise BadInput(f"Its site.toml names no `{self.job.reads}`. Add the file or query that this job may read.")
        if not isinstance(self.source, Query):
            return self.source
        with _reasons_kept_home("Its database cannot be read."):
            return self._snapshots.take(self._hello.run, self.source)

    def _refuse_reading_keys(self) -> None:
        """Whether the file can be read must not depend on a private run, which could learn of it for free."""
        settings = self.settings
        if not is_inline(settings.codebook or ""):
            raise BadInput("A deployed site opens no path from a run. Use `hedgerow train --codebook`, which sends it.")
        if settings.columns or (settings.encoding and not self.config.encoding):
            raise BadInput(
                "In a private run, a site refuses the keys columns and encoding. Its file needs a header, and its "
                "site.toml can name the encoding."
            )


def reading_of(config: SiteConfig, settings: Settings) -> SiteReading:
    """Say how a site reads its file: by its own rules, and by the run's where it has none."""
    own = config.model_dump(include={"encoding", "decimal_mark", "date_order", "sheet"}, exclude_none=True)
    return SiteReading(config.name, config.missing, config.recode, replace(Conventions.of(settings), **own))


def refuse_other_app(node_config: Mapping[str, Any]) -> None:
    """Refuse another app under `installed-code-only`, before any of its messages is read.

    The SuperNode has put the name and version that Flower has for the run's app in the node config.
    """
    config, app = SiteConfig.read(Path(node_config["site"])), str(node_config["app"])[:_MOST_QUOTED_CHARACTERS]
    if app != _APP and config.policy.installed_code_only:
        reason = f"it runs only its installed Hedgerow, and this run's app is {app!r}"
        raise policy_refusal(_INSTALLED_ONLY, reason).about(f"Site {config.name!r}")


def refuse_other_versions(hello: Hello | None, node_config: Mapping[str, Any]) -> None:
    """Refuse a message of another protocol, or a run that needs another version of a method, before anything is read.

    `hello` is None if the message is so different that it could not be unpacked.
    """
    if hello is None or hello.versions is None:
        release = str(node_config.get("app-version", "unknown"))[:_MOST_QUOTED_CHARACTERS]
        conflict = (
            f"The site's Hedgerow {hedgerow.__version__} cannot read the messages of the coordinator's, which is "
            f"{release!r}. Upgrade the older one."
        )
    else:
        needed = hello.versions
        methods = list(needed.methods) if needed.protocol == versions.PROTOCOL else []
        conflict = versions.Versions.of(methods).conflict_with(needed)
    if conflict:
        raise BadInput(conflict, owner=f"Site {SiteConfig.read(Path(node_config['site'])).name!r}")


def refuse_bundle(site: LocalSite, node_config: Mapping[str, Any], hello: Hello) -> None:
    """Under `installed-code-only`, refuse to run as the coordinator's code, or with settings that only it holds."""
    if not site.policy.installed_code_only:
        return
    if not node_config.get("installed"):
        reason = "its SuperNode runs the coordinator's code. The site must be started with `hedgerow site start`"
        raise policy_refusal(_INSTALLED_ONLY, reason).about(site.owner)
    if hello.settings != digest_of(site.settings.as_config()):
        raise BadInput(
            "It reads the run's settings otherwise than the coordinator does. It takes no default from "
            "the coordinator's app, so give every setting with the run, or else upgrade the older Hedgerow.",
            owner=site.owner,
        )


def _state_of(path: Path | None) -> tuple[int, ...]:
    """Give numbers that change whenever the file is written or replaced. Unlike its date, no program can set them."""
    if path is not None:
        with suppress(OSError):  # the reader reports it
            found = path.stat()
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return ()


def _last_written(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0  # the reader reports a file that is missing


@contextmanager
def _reasons_kept_home(told: str = "Its data file cannot be read as a table.") -> Iterator[None]:
    """Keep a reader's message from the coordinator, since it may quote any cell."""
    try:
        yield
    except PublicRefusal:
        raise
    except BadInput as error:
        raise BadInput(f"{told} The site's ledger says why.", str(error)) from None
