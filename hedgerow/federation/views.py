"""What `site status`, `site ledger`, `federation list` and `federation runs` print."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hedgerow.engines.superlink import Submitted
from hedgerow.errors import BadInput, printable
from hedgerow.federation.folder import name_of
from hedgerow.federation.health import totals
from hedgerow.federation.site import read_config
from hedgerow.formatting import counted, size
from hedgerow.node.ledger import UNRECORDED, accounts, entries
from hedgerow.node.policy import TRUSTING_RULES, Policy

_KINDS = {
    "counts": "counts of rows",
    "moments": "sums of values and products",
    "weights": "model weights",
    "names": "names of the site, columns and categories",
    "own figures": "this site's own figures",
    "status": "the network's results, and status",
    UNRECORDED: "kinds that release 0.1.0 did not record",
}


def status_text(health: Mapping[str, Any]) -> Iterator[str]:
    """Give the lines of `site status`, from what `site_health` has found."""
    state = "is running, but not connected" if health["running"] else "is not running"
    yield f"Site {health['name']!r} {'is connected' if health['connected'] else state}."
    coordinator = f" The coordinator has {health['coordinator']['version']}." if health["coordinator"] else ""
    yield f"Hedgerow {health['version']}, protocol {health['protocol']}.{coordinator}"
    yield f"Table: {health['table']}"
    policy = Policy.model_validate(health["policy"])
    yield f"Policy: {', '.join(_rules_in_force(policy)) or 'no rules'}"
    if not policy.installed_code_only:
        yield "The site runs whatever code the coordinator sends."
    if health["privacy_budget"]:
        yield f"Privacy budget: {health['privacy_budget']}"
    if health["pending"]:
        yield f"Open requests: {', '.join(health['pending'])}"
    for answer in health["standing"]:
        yield f"Standing approval {answer['request']}, given by {answer['by']} on {answer['at']} UTC."
    yield from _attention(health)
    yield ""
    for run in health["under_way"]:
        stage = "waits for approval" if run["state"] == "waiting" else f"has sent round {run['round']}"
        yield f"Under way: run {run['name']} ({run['what']}) {stage}, as of {run['last']} UTC."
    if not health["under_way"]:
        yield "No run is under way."
    if health["ended"]:
        yield ""
        yield from table(
            ("Earlier run", "Ended, UTC", "Sent", "How"),
            [(run["name"], run["last"], size(run["sent"]), _ending(run)) for run in health["ended"]],
        )
    yield ""
    yield _total(health["sent"])


def list_text(health: Mapping[str, Any]) -> Iterator[str]:
    """Give the lines of `federation list`, from what `federation_health` has found."""
    state, expires = "running" if health["running"] else "not running", health["certificate_expires"][:10]
    yield f"{health['address']}: {state}; the certificate expires on {expires}; Hedgerow {_version(health)}"
    rows = [
        (site["name"], "online" if site["online"] else "offline", site["fingerprint"], _version(site))
        for site in health["sites"]
    ]
    if rows:
        yield from table(rows[0], rows[1:])
    yield from _attention(health)


def _version(software: Mapping[str, Any]) -> str:
    return f"{software['version']}, protocol {software['protocol']}" if software["version"] else "version not known"


def _attention(health: Mapping[str, Any]) -> Iterator[str]:
    if health["problems"]:
        yield ""
        yield from (f"Attention: {problem['message']}" for problem in health["problems"])


def ledger_text(folder: Path, name: str | None) -> Iterator[str]:
    """Give the lines of `site ledger`: the totals by run and by kind or, for the run `name`, all its lines too."""
    ledger = read_config(folder).ledger
    if name is None:
        runs = list(accounts(entries(ledger)).values())
        if not runs:
            yield "Nothing has left the site."
            return
        yield from table(
            ("Run", "Began, UTC", "State", "Replies", "Masked", "Not masked", "What"),
            [
                (run.name, run.began, run.state, f"{run.messages:,}", *_sizes(run.sent.items()), run.what)
                for run in runs
            ],
        )
    else:
        lines = [entry for entry in entries(ledger) if entry.run == name]
        if not lines:
            raise BadInput(f"The ledger has no run {name!r}. Leave the run out to see them all.")
        runs = list(accounts(lines).values())
        yield from (f"{entry.time}  {entry.text}" for entry in lines)
    sent = sum((run.sent for run in runs), Counter[tuple[str, bool]]())
    by_kind = [
        (_KINDS.get(kind, kind), *_sizes(item for item in sent.items() if item[0][0] == kind))
        for kind in dict.fromkeys(kind for kind, _ in sent)
    ]
    if by_kind:
        yield ""
        yield from table(("What left", "Masked", "Not masked"), by_kind)
    yield ""
    yield _total(totals(runs))
    if name is None:
        yield f"Name a run to see each thing that it sent, or read {ledger}."


def runs_text(runs: Sequence[Submitted]) -> Iterator[str]:
    """Give a line for each run, with the last progress of those under way."""
    from hedgerow.coordinator.events import Events

    if not runs:
        yield "There has been no run since the federation was started."
        return
    rows = []
    for run in runs:
        config = run.config
        job = str(config.get("job") or "train") if run.app == "hedgerow/hedgerow" else run.app
        progress = Events(Path(str(config["events"]))).latest() if config.get("events") and not run.ended else ""
        began = f"{datetime.fromisoformat(run.at).astimezone(UTC):%F %T}"
        rows.append((name_of(run), began, job, run.state, str(config.get("out", "")), progress))
    yield from table(("Run", "Began, UTC", "Job", "State", "Folder", "Progress"), rows)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Lay rows out in plain columns that never wrap."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _rules_in_force(policy: Policy) -> Iterator[str]:
    """List the rules that forbid anything, whether the site has set them or not."""
    allowing = Policy.model_validate(TRUSTING_RULES).as_config()
    for key, value in (policy.as_config() | {"min-category-count": policy.floor}).items():
        if value != allowing[key]:
            yield key if value is True else f"{key}={json.dumps(value, ensure_ascii=False)}"


def _ending(run: Mapping[str, Any]) -> str:
    if run["state"] == "finished":
        return f"finished: {run['reason']}" if run["reason"] else "finished"
    return f"stopped: {run['reason']}" if run["state"] == "stopped" else "unfinished"


def _sizes(sent: Iterable[tuple[tuple[str, bool], int]]) -> tuple[str, str]:
    items = list(sent)
    masked, plain = (sum(count for (_, was), count in items if was == masked) for masked in (True, False))
    return size(masked), size(plain)


def _total(sent: Mapping[str, int]) -> str:
    masked, plain = sent["masked"], sent["not_masked"]
    if not masked + plain:
        return "Nothing has left the site."
    return (
        f"In {counted(sent['runs'], 'run')}, the site has sent {masked + plain:,} bytes: "
        f"{size(masked)} masked, and {size(plain)} not masked."
    )
