"""What `site status`, `site ledger` and `federation runs` print. The command spells out control characters."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from hedgerow.engines.superlink import Submitted
from hedgerow.errors import BadInput, printable
from hedgerow.federation import files
from hedgerow.federation.folder import name_of
from hedgerow.federation.site import HOME, STATE, fault_of_table, read_config
from hedgerow.formatting import argument, counted, size
from hedgerow.node.approvals import Approvals
from hedgerow.node.budget import Budget
from hedgerow.node.ledger import UNRECORDED, RunAccount, accounts, entries
from hedgerow.node.policy import TRUSTING_RULES, Policy

_RECENT_RUNS = 5
_SILENT_HOURS = 24  # twice the longest that a run waits for a round
_KINDS = {
    "counts": "counts of rows",
    "moments": "sums of values and products",
    "weights": "model weights",
    "names": "names of the site, columns and categories",
    "own figures": "this site's own figures",
    "status": "the network's results, and status",
    UNRECORDED: "kinds that release 0.1.0 did not record",
}


def status_text(folder: Path) -> Iterator[str]:
    """Give the lines of `site status`: the site's connection, policy, approvals, runs and totals."""
    config, running = read_config(folder), files.is_running(folder)
    state = "is running" if running else f"is not running. Start it with `hedgerow site start {argument(str(folder))}`"
    with suppress(OSError):
        state = (folder / HOME / STATE).read_text("utf-8") if running else state
    yield f"Site {config.name!r} {state}."
    yield f"Table: {config.data}"
    yield f"Policy: {', '.join(_rules_in_force(config.whole_policy)) or 'no rules'}"
    if not config.policy.installed_code_only:
        yield "The site runs whatever code the coordinator sends."
    spent = Budget(config.work, config.policy).summary()
    if spent:
        yield f"Privacy budget: {spent}"
    fault = "" if config.policy.epsilon_budget is None else fault_of_table(config)
    if fault:
        yield f"A private run would be refused, and the coordinator would learn that. {fault}"
    approvals = Approvals(config.work)
    waiting = approvals.pending()
    if waiting:
        yield f"To answer: {counted(len(waiting), 'request')}. See `hedgerow site pending {argument(str(folder))}`."
    for name, answer in approvals.standing():
        yield f"Standing approval {name}, given by {answer.by} on {answer.at} UTC."
    runs = list(accounts(entries(config.ledger)).values())
    going = [run for run in runs if running and _is_under_way(run)]
    yield ""
    for run in going:
        stage = "waits for approval" if run.state == "waiting" else f"has sent round {run.round}"
        yield f"Under way: run {run.name} ({run.what}) {stage}, as of {run.last} UTC."
    if not going:
        yield "No run is under way."
    over = [run for run in runs if run not in going][-_RECENT_RUNS:]
    if over:
        yield ""
        yield from table(
            ("Earlier run", "Ended, UTC", "Sent", "How"),
            [(run.name, run.last, size(run.sent.total()), _ending(run)) for run in over],
        )
    yield ""
    yield _total(runs)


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
    yield _total(runs)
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


def _is_under_way(run: RunAccount) -> bool:
    silence = datetime.now(UTC) - datetime.fromisoformat(run.last).replace(tzinfo=UTC)
    return run.state in ("waiting", "running") and silence.total_seconds() < _SILENT_HOURS * 3600


def _ending(run: RunAccount) -> str:
    if run.state == "finished":
        return f"finished: {run.reason}" if run.reason else "finished"
    return f"stopped: {run.reason}" if run.state == "stopped" else "unfinished"


def _sizes(sent: Iterable[tuple[tuple[str, bool], int]]) -> tuple[str, str]:
    items = list(sent)
    masked, plain = (sum(count for (_, was), count in items if was == masked) for masked in (True, False))
    return size(masked), size(plain)


def _total(runs: Sequence[RunAccount]) -> str:
    masked, plain = (sum(run.total(masked) for run in runs) for masked in (True, False))
    if not masked + plain:
        return "Nothing has left the site."
    return (
        f"In {counted(len(runs), 'run')}, the site has sent {masked + plain:,} bytes: "
        f"{size(masked)} masked, and {size(plain)} not masked."
    )
