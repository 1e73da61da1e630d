"""The gate's part in a differentially private run: it clips, works out this site's noise, charges it and adds it."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

from hedgerow.data.cells import name_key
from hedgerow.data.coded import CodedTable
from hedgerow.data.criteria import included
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.row_terms import NoisyTerm, RowTerms, clipped_steps
from hedgerow.node.budget import Budget, Charge
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.local import LocalSite
from hedgerow.node.policy import refusal
from hedgerow.numerics import noise
from hedgerow.settings.common import FREE_TO_CHANGE
from hedgerow.storage.records import Floats, Integers

Peers = tuple[tuple[str, str, int], ...]  # each site's name, its identity, and how many sites it allows to collude


class Privacy:
    """One site's guarantee, for one message. It trusts nothing that the coordinator says about noise."""

    def __init__(self, site: LocalSite, store: CheckpointStore, table: CodedTable, run: str) -> None:
        self._site, self._store, self._table, self._run = site, store, table, run
        assert site.settings.epsilon is not None
        self._rho = noise.rho_of(site.settings.epsilon, site.settings.delta)
        self._budget = None if site.config is None else Budget(site.config.work, site.policy)
        self.terms = b""

    @property
    def colluding(self) -> int:
        """How many sites may side with the coordinator if this one shares the noise. With 0, it adds all of its own."""
        site = self._site
        pinned = site.config is None or site.config.peers is not None  # or the other sites could be made up
        return site.policy.colluding_sites if site.masked and pinned else 0

    @cached_property
    def _weights(self) -> Floats:
        return cast(CodedTable, included(self._table)).person_weights()

    def admit(self) -> None:
        """Refuse what the policy forbids. No setting of the run can make the answer depend on a cell."""
        policy, table, group = self._site.policy, self._table, self._site.settings.group
        if policy.privacy_unit is not None and name_key(group or "") != name_key(policy.privacy_unit):
            raise refusal("privacy-unit", f"it protects people and not rows, so add --group {policy.privacy_unit!r}")
        declared, read = set(map(name_key, policy.identifiers)), [table.spelling(key) for key in table.outside]
        if identifiers := [name for name in read if name_key(name) in declared]:
            raise refusal("identifiers", f"it does not let a run read {listing(identifiers)}")
        if policy.columns is not None:
            allowed = {*map(name_key, [*policy.columns, policy.privacy_unit or ""]), *declared}
            if others := [name for name in [*read, *filter(None, [group])] if name_key(name) not in allowed]:
                raise refusal("columns", f"it does not allow {listing(others)}. Leave such columns out with --ignore")
        if len(table) > noise.MOST_ROWS:
            raise BadInput(f"A private run takes at most {noise.MOST_ROWS:,} rows from a site.")
        if self._budget is not None:
            self._budget.admit(self._rho, self._budget.spent(except_run=self._run))

    def release(self, ask: Ask, turn: Turn, peers: Peers) -> tuple[NoisyTerm, str]:
        """This site's noisy term of a sum, and a line for its ledger.

        `terms` then covers all that the sites must agree on for their noise to add up. It goes into the masks, so these
        do not cancel if the coordinator has told another site to add less.
        """
        release, sites = ask.release, turn.hello.sites
        sensitivity, share = release.sensitivity or 0, release.budget_share or 0
        if not (
            ask.route == "sum" and isinstance(ask.payload, RowTerms) and 1e-100 < sensitivity < 1e100 and share > 0
        ):
            raise RunFailed(f"It refused {release.tag!r}, which does not declare what one row can add to it.")
        steps = clipped_steps(ask.payload, sensitivity, self._weights)
        wanted = [colluding for *_, colluding in peers] if self._site.masked else []
        most = max([self.colluding, *wanted])
        honest = max(sites - most, 1) if most else 1
        full = noise.full_scale(rho := self._rho * share, steps.size)
        scale = noise.shared_scale(full, honest if self.colluding else 1)

        config = {key: value for key, value in self._site.settings.as_config().items() if key not in FREE_TO_CHANGE}
        allowance = _digest(self._run, config, peers, sites, honest)
        agreed = _digest(allowance, ask.place, release.tag, steps.shape, f"{full:.9g}")
        self.terms += agreed.encode()
        charge = Charge(_digest(agreed, f"{scale:.9g}"), self._run, allowance, release.tag, rho, self._rho)
        draw = partial(_with_noise, steps, scale)
        if self._budget is None:
            charge.check(drawn := self._store.privacy_spent())
            self._store.keep_privacy_spent(drawn + rho)
            term, is_new = draw(), True
        else:
            term, is_new = self._budget.charge(charge, draw)
        cost = f"charged rho {rho:.4g}" if is_new else "as sent before, at no further cost"
        line = f"noise on {release.tag!r}: {scale / noise.STEPS:.4g} times what one row can add, {cost}"
        return replace(NoisyTerm.of(term.reshape(steps.shape), scale), honest_sites=honest), line


def _with_noise(steps: Integers, scale: float) -> Integers:
    return steps.ravel() + noise.discrete_gaussian(scale, steps.size)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
