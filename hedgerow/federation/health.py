"""Whether a site or a federation is in order: what `site status` and `federation list` find, and a service warns of."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from hedgerow.engines.services import say
from hedgerow.errors import printable
from hedgerow.exchange.versions import Versions
from hedgerow.federation import files
from hedgerow.federation.check_in import Software, served_path, told_path
from hedgerow.federation.folder import Federation
from hedgerow.federation.site import HOME, STATE, fault_of_table, read_config
from hedgerow.formatting import argument, counted
from hedgerow.node.approvals import Approvals
from hedgerow.node.budget import Budget
from hedgerow.node.config import SiteConfig
from hedgerow.node.ledger import RunAccount, accounts, entries

WARNING_DAYS = 30
RECENT_RUNS = 5
_SILENT_HOURS = 24  # twice the longest that a run waits for a round
_REMINDER_SECONDS = 24 * 3600
Kind = Literal["not-running", "not-connected", "certificate", "version", "table", "approval", "restart"]


class Problem(BaseModel):
    """Something that needs attention. Monitoring can go by its `kind`, and its `message` has the way out."""

    kind: Kind
    message: str


class ServiceState(BaseModel):
    """What a site's running service last knew.

    Attributes
    ----------
    connected, words
        Whether it is connected, and the same as the rest of a sentence about the site.
    coordinator
        What the coordinator said of itself.
    table_fault
        Why the service could not log in to its database, or read site.toml. A command may lack the password.
    """

    connected: bool = False
    words: str = "is running, but has not said whether it is connected"
    coordinator: Software | None = None
    table_fault: str = ""

    def problems(self) -> Iterator[Problem]:
        """List what is wrong, other than the connection."""
        if self.table_fault:
            yield Problem(kind="table", message=self.table_fault)
        if self.coordinator is not None:
            yield from certificate_problems(self.coordinator.certificate_expires)
            conflict = Versions.installed().conflict_with(self.coordinator.versions)
            if conflict:
                yield Problem(kind="version", message=conflict)


class Reminders:
    """Writes each problem in a service's log when it appears, and again every day."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    def give(self, problems: Iterable[Problem]) -> None:
        """Warn of those of the present problems that are due."""
        now = time.monotonic()
        self._due = {problem.message: self._due.get(problem.message, now) for problem in problems}
        for words, due in self._due.items():
            if due <= now:
                say(f"Warning: {printable(words)}")
                self._due[words] = now + _REMINDER_SECONDS


def certificate_problems(expires: datetime | None) -> Iterator[Problem]:
    """Warn of a coordinator's certificate that has expired, or soon will."""
    now = datetime.now(UTC)
    if expires is not None and expires - now < timedelta(days=WARNING_DAYS):
        when = f"{'expired' if expires <= now else 'expires'} on {expires:%F}"
        way_out = "The coordinator must run `hedgerow federation renew`, and restart the federation."
        yield Problem(kind="certificate", message=f"The coordinator's certificate {when}. {way_out}")


def site_health(folder: Path) -> dict[str, Any]:
    """Find out how a site is. The keys are those of `site status --json`, which docs/site.md lists."""
    config, running = read_config(folder), files.is_running(folder)
    state = ServiceState() if running else ServiceState(words="is not running")
    if running:
        with suppress(OSError, ValueError):
            state = ServiceState.model_validate_json((folder / HOME / STATE).read_bytes())
    approvals = Approvals(config.work)
    pending, problems = approvals.pending(), [*state.problems(), *_table_problems(config)]
    if not running:
        start = f"The site is not running. Start it with `hedgerow site start {argument(str(folder))}`."
        problems.insert(0, Problem(kind="not-running", message=start))
    elif not state.connected:
        problems.insert(0, Problem(kind="not-connected", message=f"The site {state.words}."))
    awaited = [request for request in pending if request.risk or not approvals.is_silent(request)]
    if awaited:
        see = f"See `hedgerow site pending {argument(str(folder))}`."
        problems.append(Problem(kind="approval", message=f"To answer: {counted(len(awaited), 'request')}. {see}"))
    runs = list(accounts(entries(config.ledger)).values())
    going = [run for run in runs if running and _is_under_way(run)]
    return _verdict(problems) | {
        "name": config.name,
        "running": running,
        "connected": state.connected,
        **_versions(Software.here()),
        "coordinator": state.coordinator and state.coordinator.model_dump(mode="json"),
        "table": str(config.tables["data"]),
        "policy": config.whole_policy.as_config(),
        "privacy_budget": Budget(config.work, config.policy).summary() or None,
        "pending": [request.id for request in pending],
        "standing": [{"request": name, "by": answer.by, "at": answer.at} for name, answer in approvals.standing()],
        "under_way": list(map(_run, going)),
        "ended": list(map(_run, [run for run in runs if run not in going][-RECENT_RUNS:])),
        "sent": totals(runs),
    }


def federation_health(federation: Federation) -> dict[str, Any]:
    """Find out how a federation is. The keys are those of `federation list --json`, which docs/deployment.md lists."""
    own, online, folder = Software.here(), federation.online(), argument(str(federation.folder))
    served = Software.read(served_path(federation)) if files.is_running(federation.folder) else None
    expires = (served and served.certificate_expires) or federation.expires
    problems = list(certificate_problems(federation.expires))
    if online is None:
        start = f"The federation is not running. Start it with `hedgerow federation start {folder}`."
        problems.insert(0, Problem(kind="not-running", message=start))
    if expires != federation.expires:
        renewed = f"The certificate was renewed, but the one in use ends on {expires:%F}. Restart the federation."
        problems.append(Problem(kind="restart", message=renewed))
    if served is not None and _versions(served) != _versions(own):
        upgraded = (
            f"Hedgerow {own.version} is installed, but the service runs {served.version}. Restart the federation."
        )
        problems.append(Problem(kind="restart", message=upgraded))
    sites = []
    for site in federation.sites():
        told, is_online = Software.read(told_path(federation, site)), site.name in (online or ())
        conflict = told.versions.conflict_with(own.versions) if told else ""
        if online is not None and not is_online:
            offline = f"Site {site.name!r} is offline. Its people can see why with `hedgerow site status`."
            problems.append(Problem(kind="not-connected", message=offline))
        if conflict:
            problems.append(Problem(kind="version", message=f"Site {site.name!r}: {conflict}"))
        sites.append({"name": site.name, "online": is_online, "fingerprint": site.fingerprint, **_versions(told)})
    return _verdict(problems) | {
        "address": str(federation.address),
        "running": online is not None,
        "certificate_expires": f"{expires:%FT%TZ}",
        **_versions(own),
        "sites": sites,
    }


def totals(runs: list[RunAccount]) -> dict[str, int]:
    """Count the runs, and the bytes that have left in them."""
    masked, plain = (sum(run.total(masked) for run in runs) for masked in (True, False))
    return {"runs": len(runs), "masked": masked, "not_masked": plain}


def _verdict(problems: list[Problem]) -> dict[str, Any]:
    return {"ok": not problems, "problems": [problem.model_dump() for problem in problems]}


def _versions(software: Software | None) -> dict[str, Any]:
    return {key: getattr(software, key, None) for key in ("version", "protocol", "methods")}


def _table_problems(config: SiteConfig) -> Iterator[Problem]:
    """Look at the site's files. A query is not run, since monitoring may ask every minute."""
    for table in config.tables.values():
        if isinstance(table, Path) and not os.access(table, os.R_OK):
            yield Problem(kind="table", message=f"The file {table} is missing, or this user may not read it.")
            return
    fault = fault_of_table(config) if config.data and config.policy.epsilon_budget is not None else ""
    if fault:
        refused = "A private run would be refused, and the coordinator would learn that."
        yield Problem(kind="table", message=f"{refused} {fault}")


def _is_under_way(run: RunAccount) -> bool:
    silence = datetime.now(UTC) - datetime.fromisoformat(run.last).replace(tzinfo=UTC)
    return run.state in ("waiting", "running") and silence.total_seconds() < _SILENT_HOURS * 3600


def _run(run: RunAccount) -> dict[str, Any]:
    known = {key: getattr(run, key) for key in ("name", "what", "state", "reason", "round", "last")}
    return known | {"sent": run.sent.total()}
