"""How a site reads, admits and sends in a differentially private run.

Only sums over rows leave. For each one, the site clips what a row adds, works out its share of the noise, charges its
budget and adds the noise. It trusts nothing that the coordinator says about noise. No other part of a reply may depend
on a cell, and that includes a refusal.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

from hedgerow.data.cells import name_key
from hedgerow.data.coded import CodedTable
from hedgerow.data.criteria import included
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, RunFailed, listing, policy_refusal
from hedgerow.exchange.protocol import Peer, Turn, digest_of
from hedgerow.exchange.releases import Part, Release
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.row_terms import NoisyTerm, RowTerms, clipped_steps, in_part
from hedgerow.exchange.site import Site
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.private.rehearsal import Rehearsal
from hedgerow.jobs.results import JobResult
from hedgerow.node.budget import Charge
from hedgerow.node.ledger import Event
from hedgerow.node.run import Greeting, Released, SiteRun
from hedgerow.numerics import noise
from hedgerow.settings import Settings
from hedgerow.settings.common import FREE_TO_CHANGE
from hedgerow.storage.records import Floats, Integers

_GREETING = Release("that it introduces no column", "status")
# Beyond these, the square of a sensitivity could underflow or overflow.
_LEAST_SENSITIVITY, _LARGEST_SENSITIVITY = 1e-100, 1e100
_BYTES_PER_ENTRY = 8


class PrivateRun(SiteRun):
    """A site's part in a run with `epsilon`. `SiteRun` describes the steps."""

    def read(self) -> CodedTable:
        return self.site.read_coded()

    def admit_settings(self, settings: Settings) -> None:
        policy = self.site.policy
        policy.admit_network(self.hello.sites, self.site.masked)
        policy.admit_epsilon(self._epsilon)
        policy.admit_subsets(settings)

    def admit_round(self, turn: Turn) -> None:
        """Nothing is refused. To say that the cells have changed would tell of them, and each sum is charged."""

    def greet(self) -> Greeting:
        """It gives no consent to be left out, after which the other sites would pay again, unreported."""
        rows = _coded(self.inputs.table)  # the policy admits the run here, before anything is said
        for line in rows.notes():
            self.site.ledger.note(Event.KEPT, line)
        return Greeting(_GREETING, colluding=self._colluding)

    def work(self, network: Site) -> JobResult | None:
        """The rows are not searched for a patient's identifier, as `Job.run` would do."""
        return self.site.job.work(network, self.inputs)

    def release(self, ask: Ask, turn: Turn, peers: Callable[[], tuple[Peer, ...]]) -> Released:
        """Give this site's noisy term of a sum, once its cost is on the site's account.

        Its `terms` cover all that the sites must agree on for their noise to add up. So the masks do not cancel if the
        coordinator has told another site to add less.
        """
        roster, tag, part = peers(), ask.release.tag, ask.release.part
        sensitivity, share = _declared_bounds(ask)
        steps = clipped_steps(ask.payload, sensitivity, self._weights(part))
        rho, honest_sites = self._rho * share, self._honest_sites(roster)
        full_scale = noise.full_scale(rho, steps.size)
        scale = noise.shared_scale(full_scale, honest_sites if self._colluding else 1)

        run, settings = self.hello.run, self.site.settings
        config = {key: value for key, value in settings.as_config().items() if key not in FREE_TO_CHANGE}
        allowance = digest_of([run, config, roster, turn.hello.sites, honest_sites])
        agreed = digest_of([allowance, ask.place, tag, steps.shape, f"{full_scale:.9g}"])
        known_by = digest_of([agreed, f"{scale:.9g}"])
        charge = Charge(known_by, run, allowance, tag, rho, self._rho, part, self.site.written())
        with self.site.naming():
            term, is_new = self.site.account.charge(charge, partial(_with_noise, steps, scale))

        cost = "on rows held out, at no further cost" if part == "held out" else f"charged rho {rho:.4g}"
        cost = cost if is_new else "as sent before, at no further cost"
        size = f"{scale / noise.STEPS:.4g} times what one row can add"
        self.site.ledger.note(Event.ROUND, f"{turn.serial}: noise on {tag!r}: {size}, {cost}")
        noisy = replace(NoisyTerm.of(term.reshape(steps.shape), scale), honest_sites=honest_sites)
        return Released(noisy, agreed.encode())

    def withheld(self, turn: Turn) -> str:
        """No figure of a single site ever leaves."""
        return "policy"

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """A fault could depend on a cell, so it goes in the ledger and does not show in the reply."""
        try:
            yield
        except Exception as error:
            self.site.ledger.note(Event.KEPT, f"its own files of this run could not all be written: {error}")

    def notes(self) -> list[str]:
        return _coded(self.inputs.table).notes()

    def identifier_names(self, table: Table) -> tuple[str, ...]:
        """There are none: the run reads all that its codebook lists, and looks for no identifier."""
        return ()

    def forecast(self, table: Table) -> int:
        rows = _coded(included(table))
        rehearsal = Rehearsal(rows.person_weights(), rows.held_out(), self._rho, seed=0, copies=self.hello.sites)
        self.site.job.work(rehearsal, Inputs(rows, None, dict, self.site.policy.limits, admit=lambda _: None))
        return _BYTES_PER_ENTRY * rehearsal.entries

    def _admitted_rows(self) -> Table:
        """The rows that meet the criteria are not admitted again, since a refusal would count them for free."""
        table = self.read()
        self.admit(table)
        return included(table)

    def _admit_table(self, table: Table) -> None:
        """No setting of the run can make one of these answers depend on a cell."""
        rho = self._rho
        self._admit_columns(_coded(table))
        if len(table) > noise.MOST_ROWS:
            raise BadInput(f"A private run takes at most {noise.MOST_ROWS:,} rows from a site.")
        self.site.account.admit_run(self.hello.run, rho)

    def _admit_columns(self, table: CodedTable) -> None:
        policy, group = self.site.policy, self.site.settings.group
        if policy.privacy_unit is not None and name_key(group or "") != name_key(policy.privacy_unit):
            raise policy_refusal(
                "privacy-unit", f"it protects people and not rows, so add --group {policy.privacy_unit!r}"
            )
        declared = set(map(name_key, policy.identifiers))
        read = [table.spelling(key) for key in table.outside]
        identifiers = [name for name in read if name_key(name) in declared]
        if identifiers:
            raise policy_refusal("identifiers", f"it does not let a run read {listing(identifiers)}")
        if policy.columns is None:
            return
        allowed = {*map(name_key, policy.columns), name_key(policy.privacy_unit or ""), *declared}
        used = [*read, group] if group else read
        forbidden = [name for name in used if name_key(name) not in allowed]
        if forbidden:
            raise policy_refusal(
                "columns", f"it does not allow {listing(forbidden)}. Leave such columns out with --ignore"
            )

    @property
    def _epsilon(self) -> float:
        return cast(float, self.site.settings.epsilon)

    @cached_property
    def _rho(self) -> float:
        """The whole run's privacy loss under zero-concentrated differential privacy, in which the sums' losses add."""
        return noise.rho_of(self._epsilon, self.site.settings.delta)

    def _weights(self, part: Part) -> Floats:
        table = _coded(self.inputs.table)
        if "people" not in self.site.memo:
            self.site.memo["people"] = table.person_weights(), table.held_out()
        weights, held_out = self.site.memo["people"]
        return cast(Floats, weights * in_part(part, held_out))

    @property
    def _colluding(self) -> int:
        """How many sites may side with the coordinator if this one shares the noise. With 0, it adds all of its own."""
        site = self.site
        return site.policy.colluding_sites if site.masked and site.knows_its_peers else 0

    def _honest_sites(self, roster: tuple[Peer, ...]) -> int:
        """Count the sites whose noise must be enough by itself, for the site that allows for the most collusion."""
        allowed_for = [colluding for _, _, colluding in roster] if self.site.masked else []
        most_colluding = max([self._colluding, *allowed_for])
        return max(self.hello.sites - most_colluding, 1) if most_colluding else 1


def _declared_bounds(ask: Ask) -> tuple[float, float]:
    """Give a sum's sensitivity and its share of the budget. Refuse anything but a sum of rows that declares both."""
    sensitivity, share = ask.release.sensitivity or 0, ask.release.budget_share or 0
    sums_rows = ask.route == "sum" and isinstance(ask.payload, RowTerms)
    if not (sums_rows and _LEAST_SENSITIVITY < sensitivity < _LARGEST_SENSITIVITY and share > 0):
        raise RunFailed(f"It refused {ask.release.tag!r}, which does not declare what one row can add to it.")
    return sensitivity, share


def _with_noise(steps: Integers, scale: float) -> Integers:
    return steps.ravel() + noise.discrete_gaussian(scale, steps.size)


def _coded(table: Table) -> CodedTable:
    assert isinstance(table, CodedTable)  # `read` gives no other
    return table
