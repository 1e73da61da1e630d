"""The runs that a site has been asked to approve, and its answers. Nothing here leaves the site.

A request is a file that a worker writes once. Its answer is a second file, which only a person's command writes.
"""

import getpass
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hedgerow.errors import BadInput, listing
from hedgerow.exchange.protocol import digest_of
from hedgerow.storage.files import sync_folder, write_atomically

MOST_UNANSWERED = 50
_SILENT_SECONDS = 60
_DAY = 24 * 3600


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
        return digest_of(asdict(self))


@dataclass(frozen=True)
class Request:
    """One run's terms. `data` is the SHA-256 of the site's file. The rest only informs whoever answers."""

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

    @property
    def digest(self) -> str:
        return digest_of([self.terms.digest, self.run, self.data])

    @property
    def id(self) -> str:
        """A short name for a person to type. An answer holds the whole digests."""
        return self.digest[:8]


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
        self._folder = work / "approvals"

    def verdict(self, request: Request) -> Answer | None:
        """The answer that applies now. A rejection holds for its whole run, and comes before any approval."""
        if (rejection := next((answer for _, answer in self._rejections(request.run)), None)) is not None:
            return rejection
        if (own := self.answer_to(request)) is not None and not (own.approved and self.has_ended(request)):
            return own
        return next((answer for _, answer in self.standing() if answer.terms == request.terms.digest), None)

    def is_on_file(self, request: Request) -> bool:
        return self._path(request, "request").exists()

    def renew(self, request: Request) -> None:
        """Note that the request's run is still asking."""
        self._path(request, "request").touch()

    def file(self, request: Request) -> None:
        """Keep a new request. The oldest unanswered ones make room, so that a coordinator cannot fill the disk.

        One that a person has just read stays, or their answer could go to another that had taken its place.
        """
        unread = [each for each in self.requests() if self.answer_to(each) is None and not self._was_shown(each)]
        for old in unread[: 1 - MOST_UNANSWERED]:
            for kind in ("request", "shown", "ended"):
                self._path(old, kind).unlink(missing_ok=True)
        write_atomically(self._path(request, "request"), _json(request), private=True)

    def end(self, run: str) -> None:
        """The run can never go on, so its requests lapse, and so do the approvals that were for it alone."""
        for request in self.requests():
            if request.run == run:
                self._path(request, "ended").touch()

    def requests(self) -> list[Request]:
        """Every request, oldest first."""
        found = filter(None, map(_read_request, self._folder.glob("*.request")))
        return sorted(found, key=lambda request: request.asked)

    def pending(self) -> list[Request]:
        """The requests that need an answer."""
        return [each for each in self.requests() if not self.has_ended(each) and self.verdict(each) is None]

    def standing(self) -> Iterator[tuple[str, Answer]]:
        """The standing approvals, each with its request's id."""
        for path in sorted(self._folder.glob("*.answer")):
            if (answer := _read_answer(path)) and answer.approved and answer.standing:
                yield path.stem, answer

    def answer_to(self, request: Request) -> Answer | None:
        """What was answered to this very request."""
        answer = _read_answer(self._path(request, "answer"))
        return answer if answer is not None and answer.request == request.digest else None

    def has_ended(self, request: Request) -> bool:
        """Whether the coordinator has said that the request's run is over for good."""
        return self._path(request, "ended").exists()

    def is_silent(self, request: Request) -> bool:
        """Whether the request's run has stopped asking."""
        return time.time() - self._path(request, "request").stat().st_mtime > _SILENT_SECONDS

    def mark_shown(self, request: Request) -> None:
        """Note that a person has had the request before them."""
        with suppress(OSError):  # an auditor may read the folder, and not write in it
            self._path(request, "shown").touch()

    def find(self, name: str | None) -> Request:
        """The request with this id or of this run or, with no name, the only one that is pending."""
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

    def answer(self, request: Request, approved: bool, standing: bool = False, reason: str = "") -> None:
        """Approve or reject a request, in place of any earlier answer."""
        if approved and not standing and self.has_ended(request):
            raise BadInput(f"Run {request.run} has ended. Only --standing would approve further runs like it.")
        answer = Answer(request.digest, request.terms.digest, approved, standing, reason, getpass.getuser(), now())
        # Another user, such as root under sudo, must leave a file that the service can read.
        write_atomically(path := self._path(request, "answer"), _json(answer))
        path.chmod(0o644)
        for rejected, _ in list(self._rejections(request.run)) if approved else ():
            rejected.unlink()
        for name, other in list(self.standing()) if not approved else ():
            if other.terms == answer.terms:  # or the next run on these terms would pass under it
                (self._folder / f"{name}.answer").unlink()
        sync_folder(self._folder)  # or a power cut could bring back an approval that was withdrawn

    def _rejections(self, run: str) -> Iterator[tuple[Path, Answer]]:
        for path in sorted(self._folder.glob("*.answer")):
            if (answer := _read_answer(path)) and not answer.approved:
                request = _read_request(path.with_suffix(".request"))
                if request is not None and request.run == run:
                    yield path, answer

    def _was_shown(self, request: Request) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - self._path(request, "shown").stat().st_mtime < _DAY
        return False

    def _shown_another(self, request: Request) -> bool:
        """A coordinator could withdraw the request that was read, and put another in its place."""
        return any(self._was_shown(each) and not self.answer_to(each) for each in self.requests() if each != request)

    def _path(self, request: Request, kind: str) -> Path:
        return self._folder / f"{request.id}.{kind}"


def now() -> str:
    """The time, as the ledger writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")


def _read_request(path: Path) -> Request | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return Request(**stored | {"terms": Terms(**stored["terms"])})
    return None


def _read_answer(path: Path) -> Answer | None:
    with suppress(OSError, ValueError, TypeError):  # a damaged answer approves nothing
        return Answer(**json.loads(path.read_bytes()))
    return None


def _json(value: Request | Answer) -> bytes:
    return json.dumps(asdict(value), indent=1).encode()
