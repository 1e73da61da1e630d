"""A site's account of its privacy loss. A release is charged before it leaves.

The loss is counted as the rho of zero-concentrated differential privacy, because those of several releases add up.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.errors import RunFailed, policy_refusal
from hedgerow.exchange.releases import Part
from hedgerow.messages import from_content, to_record
from hedgerow.node.policy import Policy
from hedgerow.numerics.noise import epsilon_of, rho_of
from hedgerow.storage.records import Integers

FILE = "privacy-budget.sqlite"
SLACK = 1 + 1e-9  # shares that add up to 1 may pass it by their rounding
_LOCK_SECONDS = 600  # another run holds the account while it draws the noise of a large sum
_TABLE = """CREATE TABLE IF NOT EXISTS releases (
    release TEXT PRIMARY KEY, run TEXT, allowance TEXT, tag TEXT, rho REAL, charged TEXT, term BLOB)"""
_FITS = "CREATE TABLE IF NOT EXISTS fits (allowance TEXT, written TEXT, PRIMARY KEY (allowance, written))"


@dataclass(frozen=True)
class Charge:
    """The cost of one noisy sum.

    Attributes
    ----------
    release
        A digest of all that decides the sum, by which it is known if it is asked for again.
    run, tag
        The names of the run and of the sum.
    allowance
        A digest of the run with its settings and sites. All the charges with one allowance share `run_rho`.
    rho, run_rho
        What the sum costs, and what the whole run may cost.
    part
        The people whose rows it adds up.
    written
        When the site's file was last written, and under which of its own rules it is read. No cell bears on it.
    """

    release: str
    run: str
    allowance: str
    tag: str
    rho: float
    run_rho: float
    part: Part = "all"
    written: str = ""

    def cost(self, drawn: Mapping[str, float]) -> float:
        """Give what the sum adds to the run's loss, which has `drawn` so much for each part that it has summed.

        Raises
        ------
        RunFailed
            If it would take the run past its epsilon.
        """
        cost, is_held_out = self.rho, self.part == "held out"
        if is_held_out:  # these people have lost nothing to the sums over the training rows
            cost = max(self.rho - drawn.get("training", 0), 0.0)
        if (is_held_out and self.part in drawn) or sum(drawn.values()) + cost > self.run_rho * SLACK:
            raise RunFailed(f"It refused {self.tag!r}, which would take the run past its epsilon.")
        return cost


class SessionAccount:
    """A simulated site's account, in its node's `state`. It has no budget, and only holds a run to its epsilon."""

    def __init__(self, state: MutableMapping[str, Any]) -> None:
        self._state = state

    def admit_run(self, run: str, rho: float) -> None:
        """Every run is affordable."""

    def charge(self, charge: Charge, draw: Callable[[], Integers]) -> tuple[Integers, bool]:
        """Pay for a release, and return its noisy term and that it is new."""
        drawn = json.loads(from_content(self._state, "privacy").get("rho", b"{}"))
        drawn[charge.part] = charge.cost(drawn) + drawn.get(charge.part, 0)
        self._state["privacy"] = to_record({"rho": json.dumps(drawn).encode()})
        return draw(), True


class Budget:
    """A deployed site's account of all its runs, in a database in its `work` folder.

    Each release is kept with its noisy term, so one that is asked for again is sent as it was, at no cost.
    """

    def __init__(self, work: Path, policy: Policy) -> None:
        self._path, self._policy = work / FILE, policy

    def spent(self, except_run: str = "") -> float:
        """Add up the rho of all releases so far, but for those of one run if it is named."""
        if not self._path.exists():
            return 0.0
        with self._transaction() as account:
            return _total(account, except_run)

    def admit_run(self, run: str, rho: float) -> None:
        """Refuse a run that may cost this much, if what other runs have left does not hold it."""
        self._admit(rho, self.spent(except_run=run))

    def _admit(self, rho: float, spent: float) -> None:
        """Refuse a run that still needs this rho, if the budget does not hold it."""
        if self._policy.epsilon_budget is not None and spent + rho > self._limit * SLACK:
            left = (
                f"epsilon {self.largest_run(spent):g} is left for one more run, at delta {self._policy.budget_delta:g}"
            )
            raise policy_refusal("epsilon-budget", left)

    def largest_run(self, spent: float) -> float:
        """Work out the largest epsilon that a further run may have, rounded down to three decimals."""
        return int(1000 * epsilon_of(max(self._limit - spent, 0), self._policy.budget_delta)) / 1000

    def charge(self, charge: Charge, draw: Callable[[], Integers]) -> tuple[Integers, bool]:
        """Pay for a release, and return its noisy term and whether `draw` has just made it. Both are then on disk."""
        with self._transaction() as account:
            stored = account.execute("SELECT term FROM releases WHERE release = ?", [charge.release]).fetchone()
            if stored:
                return np.frombuffer(stored[0], "<i8"), False
            by_part = "SELECT allowance, total(rho) FROM releases WHERE allowance LIKE ? GROUP BY allowance"
            found = account.execute(by_part, [f"{charge.allowance}%"])
            drawn = {allowance.removeprefix(charge.allowance).strip(): rho for allowance, rho in found}
            cost = charge.cost(drawn)
            _hold_to_one_file(account, charge)
            self._admit(charge.run_rho - sum(drawn.values()), _total(account, except_run=""))
            term, now = draw().astype("<i8"), datetime.now(UTC).isoformat(timespec="seconds")
            row = charge.release, charge.run, f"{charge.allowance} {charge.part}", charge.tag, cost, now, term.tobytes()
            account.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return term, True

    def summary(self) -> str:
        """Say what has been spent and what is left. A site with no budget and no private run has nothing to say."""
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
            with closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)) as account:
                account.execute("PRAGMA synchronous = EXTRA")
                account.execute("BEGIN IMMEDIATE")
                account.execute(_TABLE)
                account.execute(_FITS)
                yield account
                account.execute("COMMIT")
        except sqlite3.Error as error:
            raise RunFailed(f"Its account of the privacy budget, {FILE}, cannot be used: {error}.") from None


def _hold_to_one_file(account: sqlite3.Connection, charge: Charge) -> None:
    """Refuse to score on another version of the file, in which an edited training row may have come to be held out."""
    key = charge.allowance, charge.written
    if charge.part == "training":
        account.execute("INSERT OR IGNORE INTO fits VALUES (?, ?)", key)
    others = "SELECT 1 FROM fits WHERE allowance = ? AND written != ?"
    if charge.part == "held out" and account.execute(others, key).fetchone():
        raise RunFailed(
            "Its data file was written again, or its rules for reading it were changed, after the fit had begun. It "
            "can no longer tell who was held out. Start a new run."
        )


def _total(account: sqlite3.Connection, except_run: str) -> float:
    return float(account.execute("SELECT total(rho) FROM releases WHERE run != ?", [except_run]).fetchone()[0])
