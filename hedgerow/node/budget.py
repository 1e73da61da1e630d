"""A deployed site's account of its privacy loss. A release is charged, on disk, before it leaves."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from hedgerow.errors import RunFailed
from hedgerow.node.policy import Policy, refusal
from hedgerow.numerics.noise import epsilon_of, rho_of
from hedgerow.storage.records import Integers

FILE = "privacy-budget.sqlite"
SLACK = 1 + 1e-9  # shares that add up to 1 may pass it by their rounding
_TABLE = """CREATE TABLE IF NOT EXISTS releases (
    release TEXT PRIMARY KEY, run TEXT, allowance TEXT, tag TEXT, rho REAL, charged TEXT, term BLOB)"""


@dataclass(frozen=True)
class Charge:
    """One `release`, which costs `rho`. Its `allowance` is that of a run under one roster: `run_rho` in all."""

    release: str
    run: str
    allowance: str
    tag: str
    rho: float
    run_rho: float

    def check(self, drawn: float) -> None:
        """Refuse what would take the run past its epsilon, when it has already `drawn` this much."""
        if drawn + self.rho > self.run_rho * SLACK:
            raise RunFailed(f"It refused {self.tag!r}, which would take the run past its epsilon.")


class Budget:
    """Each release is kept with its noisy term, so that one which is asked for again is sent as it was, at no cost."""

    def __init__(self, work: Path, policy: Policy) -> None:
        self._path, self._policy = work / FILE, policy

    def spent(self, except_run: str = "") -> float:
        """The rho of all releases so far."""
        if not self._path.exists():
            return 0.0
        with self._transaction() as account:
            return _total(account, "run != ?", except_run)

    def admit(self, rho: float, spent: float) -> None:
        """Refuse a run that still needs this rho, if the budget does not hold it."""
        if self._policy.epsilon_budget is not None and spent + rho > self._limit * SLACK:
            left = (
                f"epsilon {self.largest_run(spent):g} is left for one more run, at delta {self._policy.budget_delta:g}"
            )
            raise refusal("epsilon-budget", left)

    def largest_run(self, spent: float) -> float:
        """The largest epsilon that a further run may have, rounded down."""
        return int(1000 * epsilon_of(max(self._limit - spent, 0), self._policy.budget_delta)) / 1000

    def charge(self, charge: Charge, draw: Callable[[], Integers]) -> tuple[Integers, bool]:
        """The release's term, and whether it is new. Both the charge and the term are on disk when this returns."""
        with self._transaction() as account:
            if stored := account.execute("SELECT term FROM releases WHERE release = ?", [charge.release]).fetchone():
                return np.frombuffer(stored[0], "<i8"), False
            charge.check(drawn := _total(account, "allowance = ?", charge.allowance))
            self.admit(charge.run_rho - drawn, _total(account, "run != ?", ""))
            term, now = draw().astype("<i8"), datetime.now(UTC).isoformat(timespec="seconds")
            row = charge.release, charge.run, charge.allowance, charge.tag, charge.rho, now, term.tobytes()
            account.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return term, True

    def summary(self) -> str:
        """What has been spent and what is left, or nothing at a site that has neither a budget nor a private run."""
        policy, spent = self._policy, self.spent()
        if policy.epsilon_budget is None and not spent:
            return ""
        used = f"epsilon {epsilon_of(spent, policy.budget_delta):.3g} spent"
        if policy.epsilon_budget is None:
            return f"{used}, at delta {policy.budget_delta:g}. The policy sets no epsilon-budget."
        uncounted = "" if policy.require_differential_privacy else " Runs without --epsilon are allowed, and uncounted."
        return (
            f"{used} of {policy.epsilon_budget:g}, at delta {policy.budget_delta:g}. What is left allows one run with "
            f"epsilon {self.largest_run(spent):g}.{uncounted}"
        )

    @property
    def _limit(self) -> float:
        assert self._policy.epsilon_budget is not None
        return rho_of(self._policy.epsilon_budget, self._policy.budget_delta)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Two runs at once take turns. The terms hold only this site's share of the noise, so the file is private."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():  # closing a file would drop the locks that this process holds on it
            self._path.touch(0o600)
        try:
            with closing(sqlite3.connect(self._path, timeout=600, isolation_level=None)) as account:
                account.execute("PRAGMA synchronous = EXTRA")
                account.execute("BEGIN IMMEDIATE")
                account.execute(_TABLE)
                yield account
                account.execute("COMMIT")
        except sqlite3.Error as error:
            raise RunFailed(f"Its account of the privacy budget, {FILE}, cannot be used: {error}.") from None


def _total(account: sqlite3.Connection, condition: str, value: str) -> float:
    return float(account.execute(f"SELECT total(rho) FROM releases WHERE {condition}", [value]).fetchone()[0])
