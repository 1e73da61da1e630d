"""A deployed site's memory of its runs: which rows each one summed, and a short hash of each cell as it was read.

It is a database in the site's work folder that only its owner may read, and it never leaves. Arrays are stored once,
under their digest, so a run that reads the columns as an earlier one did adds about a bit for each row.
`jobs/earlier_runs.py` has the steps in which the sites use their memories.
"""

import hashlib
import io
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import criteria_of
from hedgerow.data.original import columns_without_rules, own_names
from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.readings import Hashes, Reading, hashes_of, match_rows, mixed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import Hello, digest_of
from hedgerow.jobs.earlier_runs import Recollection, RememberedRun
from hedgerow.node.approvals import ApprovalRequest, Approvals, Terms
from hedgerow.node.ledger import now
from hedgerow.outcomes.survival.reading import competing_rows
from hedgerow.storage.records import AnyArray, Booleans, Integers

if TYPE_CHECKING:
    from hedgerow.node.deployed import DeployedSite

FILE = "memory.sqlite"
FORMAT = 1
MOST_RUNS = 100  # that are over, or that a site keeps if it accepts any risk. Otherwise it forgets none unasked.
MOST_BYTES = 2**30
MOST_UNANSWERED_RISKS = 3  # each stop tells something, so no more are risked until a person has looked

_BEGINNING_SECONDS = 24 * 3600  # after this, a run that has not passed is taken to be dead
_LOCK_SECONDS = 600
_TABLES = (
    "CREATE TABLE runs (key TEXT PRIMARY KEY, entry TEXT)",
    "CREATE TABLE files (role TEXT PRIMARY KEY, entry TEXT)",
    "CREATE TABLE arrays (digest TEXT PRIMARY KEY, content BLOB)",
)

# A run is `beginning` until it has `passed`, and has `sent` once exact totals of its values have left. One that was
# `abandoned` before that has given only counts, and one that ended sooner is `void`. A `dropped` one was stopped or
# added nothing, and is soon deleted.
State = Literal["beginning", "passed", "sent", "abandoned", "void", "dropped"]
_OVER = ("void", "dropped")


@dataclass
class _File:
    """One version of a data file. `numbers` and `columns` name arrays, and `numbered` is the next free row number."""

    version: str
    numbers: str
    columns: dict[str, str]
    numbered: int


@dataclass
class _Entry:
    """One run as it is stored.

    Attributes
    ----------
    key, name, at, needs, subgroups, has_own_tables, kind, question, choice, regressors, imputes
        As in `RememberedRun`.
    state, totals, has_criteria
        How far it has come, its job's kind of `totals`, and whether it has `--where`.
    recipe, version
        Digests of all that decides how it reads the file, and of the file.
    numbers, rows, people, divisions, columns
        The names of arrays in the file's order: each row's lasting number, whether it was summed, its group if the run
        has groups, its subgroups, and its cells by the file's own name for the column.
    counted
        The columns whose filled cells it counts exactly even if it is abandoned.
    levels
        For each criterion that names a value, the file's own name for its column, and the array of rows that meet it.
    """

    key: str
    name: str
    at: float
    needs: list[str]
    subgroups: list[int]
    has_own_tables: bool
    kind: str
    question: str
    state: State
    totals: str
    has_criteria: bool
    recipe: str
    version: str
    numbers: str
    rows: str
    people: str
    divisions: list[str]
    columns: dict[str, str]
    counted: list[str]
    levels: list[list[str]]
    choice: str = ""
    regressors: int = 0
    imputes: bool = False

    def bears_on(self, other: "_Entry") -> bool:
        """Say whether this earlier run is compared with another. It is, unless either has no exact total to subtract.

        Any run counts its rows exactly, which criteria can make a question of. A model may count its classes too.
        """
        is_spent = self.totals == "noisy" != other.totals and self.state == "abandoned" and not self.has_criteria
        are_counted = all(run.totals != "nothing" or run.has_criteria for run in (self, other))
        return are_counted and not is_spent and self.key != other.key

    @property
    def arrays(self) -> set[str]:
        levels = (rows for _, rows in self.levels)
        return {self.numbers, self.rows, self.people, *self.divisions, *self.columns.values(), *levels}

    @property
    def shared(self) -> RememberedRun:
        needs, subgroups = tuple(self.needs), tuple(self.subgroups)
        has_tables = self.has_own_tables and self.state != "abandoned"
        regressors = 0 if self.state == "abandoned" else self.regressors
        has_passed, has_sent = self.state != "beginning", self.state == "sent"
        what = self.key, self.name, self.at, needs, subgroups, has_tables, self.kind, self.question
        return RememberedRun(*what, len(self.levels), self.choice, regressors, self.imputes, has_passed, has_sent)


class _Store:
    """The database, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def runs(self) -> dict[str, _Entry]:
        stored = self._database.execute("SELECT key, entry FROM runs ORDER BY rowid")
        return {key: _Entry(**json.loads(entry)) for key, entry in stored}

    def files(self) -> dict[str, _File]:
        return {role: _File(**json.loads(entry)) for role, entry in self._database.execute("SELECT * FROM files")}

    def save(self, table: Literal["runs", "files"], key: str, entry: _Entry | _File) -> None:
        statement = f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT DO UPDATE SET entry = excluded.entry"
        self._database.execute(statement, [key, json.dumps(asdict(entry))])

    def put(self, array: AnyArray) -> str:
        """Store an array, unless it is there, and give its name."""
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
        if not self._database.execute("SELECT 1 FROM arrays WHERE digest = ?", [digest]).fetchone():
            self._database.execute("INSERT INTO arrays VALUES (?, ?)", [digest, zlib.compress(buffer.getbuffer(), 1)])
        return digest

    def get(self, digest: str) -> AnyArray:
        (content,) = self._database.execute("SELECT content FROM arrays WHERE digest = ?", [digest]).fetchone()
        return np.asarray(np.load(io.BytesIO(zlib.decompress(content)), allow_pickle=False))

    def size(self) -> int:
        return int(self._database.execute("SELECT total(length(content)) FROM arrays").fetchone()[0])

    def delete(self, key: str) -> None:
        self._database.execute("DELETE FROM runs WHERE key = ?", [key])

    def make_room(self, latest: _Entry, may_forget: bool) -> None:
        """Delete what is dead, and the oldest runs that no longer fit if they are over or the site `may_forget` any."""
        sizes = dict(self._database.execute("SELECT digest, length(content) FROM arrays"))
        used = latest.arrays.union(*({each.numbers, *each.columns.values()} for each in self.files().values()))
        others = [run for run in reversed(self.runs().values()) if run.key != latest.key]
        kept = 1
        for run in sorted(others, key=lambda run: (run.state in _OVER, run.state == "beginning")):
            is_dead = run.state in ("beginning", "dropped") and latest.at - run.at > _BEGINNING_SECONDS
            is_spare = may_forget or run.state in _OVER
            size = sum(sizes.get(digest, 0) for digest in used | run.arrays)
            if is_dead or (is_spare and (kept >= MOST_RUNS or size > MOST_BYTES)):
                self.delete(run.key)
            else:
                used |= run.arrays
                kept += is_spare
        self._database.executemany("DELETE FROM arrays WHERE digest = ?", [[each] for each in sizes.keys() - used])


class SiteMemory:
    """A deployed site's memory, as one run uses it. `Memory` in `jobs/earlier_runs.py` describes most of the steps.

    Parameters
    ----------
    site, hello
        The site with the run's job and settings, and what opened the session.
    """

    def __init__(self, site: "DeployedSite", hello: Hello) -> None:
        self._site, self._run, self._sites = site, hello.run, sorted(hello.names)
        self._path, self._approvals = site.config.work / FILE, Approvals(site.config.work)
        self._terms = Terms(site.job.name, site.settings.as_config(), self._sites, [], "")
        self._key = digest_of([hello.run, self._terms.digest])
        self._totals = site.job.totals if site.settings.perturb else "exact"
        self.is_exact = self._totals == "exact"
        self._is_regression = site.job.name == "train" and site.settings.estimates_effects
        self._has_own_estimates = site.job.name == "train" and getattr(site.settings, "term", None) is not None
        self._has_own_tables = site.job.has_own_tables or self._has_own_estimates
        self.accepts_any_risk = site.policy.allow_singling_out

    def note(
        self,
        table: Table,
        rows: Booleans,
        columns: Sequence[str],
        divisions: list[Integers],
        subgroups: tuple[int, ...],
        levels: list[int],
        needs: tuple[str, ...],
        question: str,
    ) -> None:
        whole, site = table.whole(), self._site
        version = digest_of([table.fingerprint(), table.conventions.sheet, len(whole)])
        # A saved model brings columns of its own, which the run's terms do not show.
        recipe = digest_of([self._terms.digest, [*columns], version, site.config.reading])
        settings = table.settings
        counted = columns if self.is_exact else settings.label_columns
        names = _file_names(table, counted if self._totals == "nothing" else columns)

        def in_file_order(values: AnyArray, otherwise: int) -> AnyArray:
            spread = np.full(len(whole), otherwise, np.int16)
            spread[table.positions] = values
            return spread

        with _transaction(self._path) as store:
            before = store.runs().get(self._key)
            if before is not None and before.state not in _OVER:  # the run is resumed
                if before.recipe != recipe:
                    raise BadInput("A run of that name has read another file here. Start a new run.", owner=site.owner)
                return
            groups = groups_of(replace(whole, settings=table.settings.model_copy(update={"seed": 0})))
            entry = _Entry(
                key=self._key,
                name=self._run,
                at=time.time(),
                needs=list(needs),
                subgroups=list(subgroups),
                has_own_tables=self._has_own_tables,
                kind=digest_of([*columns]) if self._has_own_estimates else "",
                question=question,
                state="beginning",
                totals=self._totals,
                has_criteria=bool(table.settings.where),
                recipe=recipe,
                version=version,
                numbers=_number_rows(store, whole, version, site.job.reads),
                rows=store.put(in_file_order(rows, 0).astype(bool)),
                people="" if groups is None else store.put(groups),
                divisions=[store.put(in_file_order(each, -1)) for each in divisions],
                columns={own: store.put(_as_summed(whole, name)) for name, own in names.items()},
                counted=[own for own in _file_names(table, counted).values() if own in names.values()],
                levels=[
                    [_file_names(table, [each.column])[each.column], store.put(whole.meets(each))]
                    for place, each in enumerate(criteria_of(table))
                    if place in levels
                ],
                choice=digest_of([settings.where, settings.missing, settings.recode, self._is_regression]),
                regressors=len(columns) if self._is_regression else 0,
                imputes=self._is_regression and bool(settings.imputations),
            )
            store.save("runs", self._key, entry)
            store.make_room(entry, self.accepts_any_risk)

    def recall(self) -> Recollection:
        with _transaction(self._path) as store:
            runs, is_full = store.runs(), store.size() > MOST_BYTES
        this = _remembered(runs, self._key)
        others = [run for run in runs.values() if run.bears_on(this)]
        void = tuple(run.key for run in others if run.state == "void")
        others = [run for run in others if run.state not in _OVER]
        repeats = tuple(run.key for run in others if run.recipe == this.recipe and run.state == "sent")
        request = self._request(runs)
        answer = self._approvals.answer_to(request)
        accepts = self.accepts_any_risk or (answer is not None and answer.approved)
        unanswered = sum(bool(each.risk) for each in self._approvals.pending())
        waits = not accepts and (self._approvals.is_on_file(request) or unanswered >= MOST_UNANSWERED_RISKS)
        shared = replace(this.shared, has_passed=False, has_own_tables=self._has_own_tables)
        return Recollection(shared, tuple(run.shared for run in others), void, repeats, accepts, waits, is_full)

    def readings(
        self, keys: Sequence[str], table: Table, columns: Sequence[str]
    ) -> tuple[list[Reading], Integers, Integers]:
        names = _file_names(table, columns)
        with _transaction(self._path) as store:
            runs, get = store.runs(), cache(store.get)
            this = _remembered(runs, self._key)
            held = [runs[key] for key in runs if key in keys and key != self._key] + [this]
            numbers = pd.Index(pd.unique(np.concatenate([get(name) for name in {run.numbers for run in held}])))
            places = {run.numbers: numbers.get_indexer(pd.Index(get(run.numbers))) for run in held}

            @cache
            def spread(order: str, array: str) -> AnyArray:
                values = np.zeros(len(numbers), get(array).dtype)
                values[places[order]] = get(array)
                return values

            def reading_of(run: _Entry) -> Reading:
                is_whole, is_alike = run.state != "abandoned", run.totals == this.totals
                # Between runs of two kinds, only the columns that both count exactly can be subtracted.
                summed = (run.columns if is_whole else run.counted) if is_alike else {*run.counted} & {*this.counted}
                read = {name: own for name, own in names.items() if own in summed}
                cells = {name: spread(run.numbers, run.columns[own]) for name, own in read.items()}
                divisions = tuple(spread(run.numbers, each) for each in run.divisions)
                levels = tuple((name, spread(run.numbers, rows)) for name, rows in run.levels)
                counted, rows = tuple(run.counted) if is_whole else (), spread(run.numbers, run.rows)
                counts_rows = is_alike or run.has_criteria or this.has_criteria
                return Reading(rows, cells, divisions, is_whole, levels, counted, counts_rows)

            people = numbers.to_numpy(np.uint64, copy=True)
            for run in held:
                if run.people:
                    people[places[run.numbers]] = get(run.people)
            unread = Reading(np.zeros(len(numbers), bool), {})  # of a run that this site had no part in
            found = [reading_of(runs[key]) if key in runs else unread for key in keys]
            return found, pd.factorize(people)[0], np.asarray(places[this.numbers])

    def forget(self, keys: Sequence[str]) -> None:
        with _transaction(self._path) as store:
            for key in keys:
                store.delete(key)
            store.make_room(_remembered(store.runs(), self._key), self.accepts_any_risk)

    def let_pass(self, adds: bool, has_own_tables: bool) -> None:
        with _transaction(self._path) as store:
            this = _remembered(store.runs(), self._key)
            if this.state == "beginning":
                this.has_own_tables &= has_own_tables
                # The counts of a table's categories are totals of its values too.
                this.state = "dropped" if not adds else "sent" if self._site.job.has_own_tables else "passed"
                store.save("runs", self._key, this)

    def stop(self, risk: str) -> None:
        with _transaction(self._path) as store:
            request = replace(self._request(store.runs()), risk=risk)
        if risk and not self.accepts_any_risk and not self._approvals.is_on_file(request):
            self._approvals.file(request)
        self._move({"beginning": "dropped"})

    def note_exact_totals(self) -> None:
        self._move({"passed": "sent", "abandoned": "sent"})

    def end(self) -> None:
        """Note that the run can never go on."""
        self._move({"beginning": "void", "passed": "abandoned"})

    def _move(self, states: Mapping[State, State]) -> None:
        if self._path.exists():
            with _transaction(self._path) as store:
                this = store.runs().get(self._key)
                if this is not None and this.state in states:
                    store.save("runs", self._key, replace(this, state=states[this.state]))

    def _request(self, runs: Mapping[str, _Entry]) -> ApprovalRequest:
        """Make the request to approve the risk. It holds for these settings and this file, after these very runs."""
        this = _remembered(runs, self._key)
        others = [run for run in runs.values() if run.recipe != this.recipe]  # a job may stop a run that has passed
        earlier = [run.key for run in others if run.state not in _OVER and run.bears_on(this)]
        terms = replace(self._terms, columns=list(this.columns))
        after = digest_of(earlier)
        return ApprovalRequest(terms, self._run, this.recipe, asked=now(), file=str(self._site.source), after=after)


def _remembered(runs: Mapping[str, _Entry], key: str) -> _Entry:
    if key not in runs:
        raise RunFailed("It no longer remembers how this run began. Start a new one.")
    return runs[key]


def _as_summed(whole: Table, name: str) -> Hashes:
    """Hash a column's cells. A cell under another weight, or a time with another entry or end, is another cell."""
    settings, hashes = whole.settings, hashes_of(whole.columns[name_key(name)])
    roles = [(settings.weight, 1)]
    if settings.status_columns and name_key(name) == name_key(settings.target[0]):
        roles.append((settings.entry, 0))
        hashes = mixed(hashes, competing_rows(whole, settings.status_columns[0]).astype(np.uint16))
    for column, neutral in roles:
        if column is not None:
            cells = whole.columns[name_key(column)]
            hashes = mixed(hashes, np.where(cells == neutral, 0, hashes_of(cells)).astype(np.uint16))
    return hashes


def _file_names(table: Table, columns: Sequence[str]) -> dict[str, str]:
    """Give the file's own name for each column that it has, since a run can rename them."""
    own = own_names(table) or {}
    return {name: name_key(own.get(name_key(name), name)) for name in columns if name in table}


def _number_rows(store: _Store, whole: Table, version: str, role: str) -> str:
    """Number a file's rows, so that each keeps the number that it had in the file's last version. Name that array."""
    files = store.files()
    known = [(each.version, each.numbers) for kept in (store.runs(), files) for each in kept.values()]
    numbers = next((numbers for its_version, numbers in known if its_version == version), "")
    if numbers:
        return numbers
    cells = columns_without_rules(whole)
    hashes = {own: hashes_of(cells[key]) for key, own in _file_names(whole, list(cells)).items()}
    numbered = max((each.numbered for each in files.values()), default=0)
    own_numbers = numbered + np.arange(len(whole))
    if role in files:
        last = files[role]
        places = match_rows({name: store.get(array) for name, array in last.columns.items()}, hashes)
        own_numbers[places >= 0] = store.get(last.numbers)[places[places >= 0]]
    columns = {name: store.put(array) for name, array in hashes.items()}
    file = _File(version, store.put(own_numbers), columns, numbered + len(whole))
    store.save("files", role, file)
    return file.numbers


@contextmanager
def _transaction(path: Path) -> Iterator[_Store]:
    """Open the memory, or an empty one if the site has none yet. Two runs at once take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # closing a file would drop the locks that this process holds on it
        path.touch(0o600)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE")
            (stored_format,) = database.execute("PRAGMA user_version").fetchone()
            if stored_format > FORMAT:
                raise RunFailed(f"Its memory of earlier runs, {FILE}, is of a later Hedgerow. Install that again.")
            if not stored_format:
                for statement in (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
                    database.execute(statement)
            yield _Store(database)
            database.execute("COMMIT")
    except (sqlite3.Error, zlib.error) as error:
        raise RunFailed(
            f"Its memory of earlier runs, {FILE}, cannot be used: {error}. If the file is damaged, restore it. If it "
            "is deleted, the other sites treat this one as absent from the runs that it has forgotten."
        ) from None
