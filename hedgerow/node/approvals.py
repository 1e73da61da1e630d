"""The runs that a site has been asked to approve, and its people's answers. Nothing here leaves the site.

A request is a file that a worker writes once. Its answer is a second file, which only a person's command writes. Until
a run is approved, what the site replies depends on nothing in its data file, not even on whether that can be read.
"""

import getpass
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hedgerow.data.cells import name_key
from hedgerow.data.original import own_names
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing, policy_refusal
from hedgerow.exchange.protocol import AwaitingApproval, Rejected, digest_of
from hedgerow.models.model import Model
from hedgerow.node.known_sites import KnownSites
from hedgerow.node.ledger import Event, Ledger, now
from hedgerow.node.participants import others_keys
from hedgerow.node.policy import columns_read_by
from hedgerow.node.run import SiteRun
from hedgerow.storage.files import sync_folder, write_atomically
from hedgerow.storage.records import unpack

MOST_UNANSWERED = 50
_SILENT_SECONDS = 60  # a coordinator that waits asks again every ten seconds at most
_SHOWN_SECONDS = 24 * 3600  # for so long, a person is taken to have in mind a request that they have read
_ID_LENGTH = 8
_RULE = "require-approval"


@dataclass(frozen=True)
class Terms:
    """What an approval is bound to. `model` is the SHA-256 of the model that the run brings, if it brings one."""

    job: str
    settings: dict[str, Any]
    sites: list[str]
    columns: list[str]
    model: str

    @property
    def digest(self) -> str:
        """What a standing approval names."""
        return digest_of(asdict(self))


@dataclass(frozen=True)
class ApprovalRequest:
    """A run that the site's people are asked about.

    Attributes
    ----------
    terms, run, data
        What an approval for this run alone is bound to: its terms, its name and the SHA-256 of the site's file.
    asked, file, masked, model_id
        When it was first asked, which file it reads, whether its sums are masked, and the model that it brings.
    identifiers
        The columns that will stay at home.
    forecast
        About how many bytes the site will send, if that is known.
    problem
        Why the site would refuse the run even if it were approved.
    keys
        The fingerprints of the other sites' identities, by name. An approval pins them.
    risk, after
        Why the sites' memory stopped the run, and a digest of the runs before it. Such a request is answered for the
        next run on these terms, since this one has ended. No standing approval covers it.
    """

    terms: Terms
    run: str
    data: str
    asked: str = ""
    file: str = ""
    masked: bool = False
    model_id: str = ""
    identifiers: tuple[str, ...] = ()
    forecast: int | None = None
    problem: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    risk: str = ""
    after: str = ""

    @property
    def digest(self) -> str:
        """What an approval for one run names."""
        return digest_of([self.terms.digest, self.after or self.run, self.data, *self.keys.values()])

    @property
    def id(self) -> str:
        """A short name for a person to type. An answer holds the whole digests."""
        return self.digest[:_ID_LENGTH]


@dataclass(frozen=True)
class Answer:
    """`request` and `terms` are the digests of what was answered. A standing one holds for any run on those terms."""

    request: str
    terms: str
    approved: bool
    standing: bool
    reason: str
    by: str
    at: str


class Approvals:
    """The folder `approvals` in a site's work folder."""

    def __init__(self, work: Path) -> None:
        self._folder, self._known = work / "approvals", KnownSites(work)

    def verdict(self, request: ApprovalRequest) -> Answer | None:
        """Find the answer that applies now. A rejection holds for its whole run, and comes before any approval."""
        if request.risk:
            return self.answer_to(request)
        for _, rejection in self._rejections(request.run):
            return rejection
        own = self.answer_to(request)
        if own is not None and not (own.approved and self.has_ended(request)):
            return own
        return next((answer for _, answer in self.standing() if answer.terms == request.terms.digest), None)

    def is_on_file(self, request: ApprovalRequest) -> bool:
        """Whether the request has been kept before."""
        return self._path(request, "request").exists()

    def renew(self, request: ApprovalRequest) -> None:
        """Note that the request's run is still asking."""
        self._path(request, "request").touch()

    def file(self, request: ApprovalRequest) -> None:
        """Keep a new request. The oldest unanswered ones make room, so that a coordinator cannot fill the disk.

        One that a person has just read stays, or their answer could go to another that had taken its place.
        """
        unread = [each for each in self.requests() if self.answer_to(each) is None and not self._was_shown(each)]
        for old in [each for each in unread if not each.risk][: 1 - MOST_UNANSWERED]:
            for kind in ("request", "shown", "ended"):
                self._path(old, kind).unlink(missing_ok=True)
        write_atomically(self._path(request, "request"), _json(request), private=True)

    def end(self, run: str) -> None:
        """Note that a run can never go on. Its requests lapse, and so do the approvals that were for it alone."""
        for request in self.requests():
            if request.run == run and not request.risk:
                self._path(request, "ended").touch()

    def requests(self) -> list[ApprovalRequest]:
        """List every request, oldest first."""
        found = filter(None, map(_read_request, self._folder.glob("*.request")))
        return sorted(found, key=lambda request: request.asked)

    def pending(self) -> list[ApprovalRequest]:
        """List the requests that need an answer."""
        return [each for each in self.requests() if not self.has_ended(each) and self.verdict(each) is None]

    def standing(self) -> Iterator[tuple[str, Answer]]:
        """List the standing approvals, each with its request's id."""
        for path in sorted(self._folder.glob("*.answer")):
            answer = _read_answer(path)
            if answer and answer.approved and answer.standing:
                yield path.stem, answer

    def answer_to(self, request: ApprovalRequest) -> Answer | None:
        """Read what was answered to this very request, if anything was."""
        answer = _read_answer(self._path(request, "answer"))
        return answer if answer is not None and answer.request == request.digest else None

    def has_ended(self, request: ApprovalRequest) -> bool:
        """Whether the coordinator has said that the request's run is over for good."""
        return self._path(request, "ended").exists()

    def is_silent(self, request: ApprovalRequest) -> bool:
        """Whether the request's run has stopped asking."""
        return time.time() - self._path(request, "request").stat().st_mtime > _SILENT_SECONDS

    def mark_shown(self, request: ApprovalRequest) -> None:
        """Note that a person has had the request before them."""
        with suppress(OSError):  # an auditor may read the folder, and not write in it
            self._path(request, "shown").touch()

    def find(self, name: str | None) -> ApprovalRequest:
        """Find the request with this id or of this run or, with no name, the only one that is pending.

        Raises
        ------
        BadInput
            If there is none, if there are several, or if it is not the one that a person was last shown.
        """
        pending = self.pending()
        if name is None:
            found = pending
        else:
            found = [each for each in self.requests() if name in (each.id, each.run)]
            found = [each for each in found if each in pending] or found
        if not found:
            missing = "No run is waiting for an answer" if name is None else f"There is no request {name!r}"
            raise BadInput(f"{missing}. `hedgerow site pending` lists those that wait.")
        if len(found) > 1:
            raise BadInput(f"Name one of the requests {listing(each.id for each in found)}, after the site's folder.")
        if name != found[0].id and not self._was_shown(found[0]) and self._shown_another(found[0]):
            raise BadInput("The request that you were shown has given way to another. Run `hedgerow site pending`.")
        return found[0]

    def answer(self, request: ApprovalRequest, approved: bool, standing: bool = False, reason: str = "") -> None:
        """Approve or reject a request, in place of any earlier answer.

        A `standing` approval also holds for later runs on the same terms. The coordinator is told the `reason` of a
        rejection. An approval for one run alone is refused with `BadInput` if that run has ended.
        """
        if request.risk and standing:
            raise BadInput("The risk of singling people out is approved for one run at a time. Leave out --standing.")
        if approved and not standing and self.has_ended(request):
            raise BadInput(f"Run {request.run} has ended. Only --standing would approve further runs like it.")
        answer = Answer(request.digest, request.terms.digest, approved, standing, reason, getpass.getuser(), now())
        # Another user, such as root under sudo, must leave a file that the service can read.
        path = self._path(request, "answer")
        write_atomically(path, _json(answer))
        path.chmod(0o644)
        if approved:
            self._known.pin(request.keys)
            overruled = [rejection for rejection, _ in self._rejections(request.run)]
        else:  # or the next run on these terms would pass under a standing approval
            overruled = [self._folder / f"{name}.answer" for name, old in self.standing() if old.terms == answer.terms]
        for earlier in overruled:
            earlier.unlink()
        sync_folder(self._folder)  # or a power cut could bring back an approval that was withdrawn

    def _rejections(self, run: str) -> Iterator[tuple[Path, Answer]]:
        for path in sorted(self._folder.glob("*.answer")):
            answer = _read_answer(path)
            if answer and not answer.approved:
                request = _read_request(path.with_suffix(".request"))
                if request is not None and request.run == run:
                    yield path, answer

    def _was_shown(self, request: ApprovalRequest) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - self._path(request, "shown").stat().st_mtime < _SHOWN_SECONDS
        return False

    def _shown_another(self, request: ApprovalRequest) -> bool:
        """A coordinator could withdraw the request that was read, and put another in its place."""
        return any(self._was_shown(each) and not self.answer_to(each) for each in self.requests() if each != request)

    def _path(self, request: ApprovalRequest, kind: str) -> Path:
        return self._folder / f"{request.id}.{kind}"


def require_approval(run: SiteRun, approvals: Approvals, file: str) -> None:
    """Return if the message's run is approved. If it is new, put it to the site's people.

    Parameters
    ----------
    run
        The run, as the message has it.
    approvals
        The site's requests and answers.
    file
        The file or query that the run would read, to show in the request.

    Raises
    ------
    AwaitingApproval
        If nobody has answered yet.
    Rejected
        If the answer is no.
    BadInput
        If the policy refuses the settings anyway, or if a run under way is not the one that was approved.
    """
    site, is_greeting = run.site, "hello" in run.parts
    run.admit_settings(site.settings)
    run.admit_method()
    _check_sites(run)
    request, table = _request_of(run)
    answer = approvals.verdict(request)
    if answer is not None and not answer.approved:
        _note_answer(site.ledger, answer)
        ending = f": {answer.reason}" if answer.reason else "."
        raise Rejected(f"{site.owner} has rejected the run{ending}")
    if answer is not None:
        if is_greeting:
            _note_answer(site.ledger, answer)
        return
    if not is_greeting:
        raise policy_refusal(_RULE, "its approval was withdrawn, or the run or the site's file is not the one approved")
    if approvals.has_ended(request):
        raise policy_refusal(_RULE, "a run of that name has ended. Start a new one")
    is_new = not approvals.is_on_file(request)
    if is_new:
        approvals.file(_explained(request, run, table, file))
    if is_new or approvals.is_silent(request):
        site.ledger.note(Event.WAITING, f"approval of request {request.id}: {site.job.name} at {run.hello.sites} sites")
    approvals.renew(request)
    raise AwaitingApproval


def _check_sites(run: SiteRun) -> None:
    """Make sure that the sites which are approved are those whose keys go into the masks."""
    names, count = run.hello.names, run.hello.sites
    if len(set(names)) != count or len(names) != count or run.site.name not in names:
        raise policy_refusal(_RULE, "the run does not name each of its sites once, and this one as its site.toml does")
    if not run.hello.keys.keys() >= set(names):
        raise policy_refusal(_RULE, "the run does not name the key of each of its sites")
    if "members" in run.parts:
        members = [member.name for member in unpack(run.parts["members"])]
        if sorted(members) != sorted(names):
            raise policy_refusal(
                _RULE, f"it was asked about the sites {listing(names)}, and they are {listing(members)}"
            )


def _request_of(run: SiteRun) -> tuple[ApprovalRequest, Table | None]:
    """Make the run's request, and give the site's table. Why that cannot be read goes only into the request."""
    site, model = run.site, run.model
    table: Table | None
    try:
        table = run.read()
        columns, data, problem = _columns_read(table, model), table.fingerprint(), ""
    except Exception as error:
        table, columns, data, problem = None, [], "", str(error)
    model_digest = hashlib.sha256(run.parts["model"]).hexdigest() if model else ""
    terms = Terms(site.job.name, site.settings.as_config(), sorted(run.hello.names), columns, model_digest)
    return ApprovalRequest(terms, run.hello.run, data, problem=problem, keys=others_keys(run.hello, site.name)), table


def _columns_read(table: Table, model: Model | None) -> list[str]:
    """Name the columns that the run reads as the file's own header spells them, since a run can rename them."""
    keys = [*table.features, *columns_read_by(table, model)]
    if table.settings.group:
        keys.append(name_key(table.settings.group))
    names = own_names(table) or {}
    read = [key for key in dict.fromkeys(keys) if key in table.columns and key not in table.remarks.derived]
    return [names.get(key, table.spelling(key)) for key in read]


def _explained(request: ApprovalRequest, run: SiteRun, table: Table | None, file: str) -> ApprovalRequest:
    """Add to a request what a person needs in order to answer it. No fault here may show in the reply."""
    model_id = run.model.model_id if run.model else ""
    request = replace(request, asked=now(), file=file, masked=run.site.masked, model_id=model_id)
    if table is None:
        return request
    try:
        run.admit(table)
        request = replace(request, identifiers=run.identifier_names(table))
        return replace(request, forecast=run.forecast(table))
    except Exception as error:
        return replace(request, problem=str(error) if isinstance(error, BadInput) else "")


def _note_answer(ledger: Ledger, answer: Answer) -> None:
    text = f"{answer.by} on {answer.at} UTC"
    if answer.standing:
        text += f", under the standing approval {answer.request[:_ID_LENGTH]}"
    ledger.note(Event.APPROVED if answer.approved else Event.REJECTED, text)


def _read_request(path: Path) -> ApprovalRequest | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return ApprovalRequest(**stored | {"terms": Terms(**stored["terms"])})
    return None


def _read_answer(path: Path) -> Answer | None:
    with suppress(OSError, ValueError, TypeError):  # a damaged answer approves nothing
        return Answer(**json.loads(path.read_bytes()))
    return None


def _json(value: ApprovalRequest | Answer) -> bytes:
    return json.dumps(asdict(value), indent=1).encode()
