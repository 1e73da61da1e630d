"""How a site reads, admits and sends in a run without `epsilon`.

Its terms of working totals get noise, and those of result totals leave exactly. The policy is applied to the columns
as the site's file has them, whatever the run calls them.
"""

import hmac
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import cast

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import included
from hedgerow.data.original import own_names
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.identifiers import certain
from hedgerow.errors import BadInput, listing, policy_refusal
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.protocol import Peer, Turn
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs.inclusion import keeps_too_few
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.own_figures import withheld_table
from hedgerow.jobs.results import JobResult
from hedgerow.node.forecast import expected_bytes
from hedgerow.node.policy import columns_read_by
from hedgerow.node.run import Greeting, Released, SiteRun
from hedgerow.numerics.threads import aside
from hedgerow.settings import Settings

_GREETING = Release("column names, types and units", "names")
_OF_A_SCORE = ("score", "score-scale", "derive", "recode", "missing")  # the keys that decide its values


class OrdinaryRun(SiteRun):
    """A site's part in a run without `epsilon`. `SiteRun` describes the steps."""

    @cached_property
    def perturbation(self) -> Perturbation | None:
        """Each model or score that is evaluated gets other noise, as does each threshold and horizon.

        The same term would otherwise get the same. Two models could then be made whose totals are equal only if one
        person's outcome is as guessed.
        """
        settings = self.site.settings
        noise = self.site.perturbation() if settings.perturb else None
        if noise is None or noise.rehearsed or self.site.job.name != "evaluate":
            return noise
        asked, config = repr((settings.threshold, settings.horizon)).encode(), settings.as_config()
        asked += repr([*map(config.get, _OF_A_SCORE)]).encode() if settings.score else self.parts["model"]
        return replace(noise, secret=hmac.digest(noise.secret, asked, "sha256"))

    @property
    def fingerprint(self) -> str:
        return self.site.fingerprint(self.inputs.table)

    def read(self) -> Table:
        return self.site.read_table(self.model)

    def admit_settings(self, settings: Settings) -> None:
        site, policy = self.site, self.site.policy
        policy.admit_exact_totals()
        policy.admit_noise(settings)
        policy.admit_network(self.hello.sites, site.masked)
        policy.admit_floor(settings, names_categories=not site.job.needs_model)
        policy.admit_subsets(settings)

    def admit_round(self, turn: Turn) -> None:
        self.site.check_unchanged(self.inputs.table, turn.fingerprint)

    def greet(self) -> Greeting:
        site, inputs = self.site, self.inputs
        with site.naming():
            if inputs.model is not None:
                site.check_model(inputs.table, inputs.model)
            introduction = site.job.introduce(inputs, site.identifiers)
        return Greeting(_GREETING, introduction, self.fingerprint, site.consent())

    def work(self, network: Site) -> JobResult | None:
        result = self.site.job.run(network, replace(self.inputs, memory=self.site.memory()))
        self._note_exact_totals()
        return result

    def release(self, ask: Ask, turn: Turn, peers: Callable[[], tuple[Peer, ...]]) -> Released:
        kind = ask.release.kind
        if kind == "own figures" and (ask.withheld or self.withheld(turn)):
            return Released(None)
        if ask.route != "gather" and not (ask.release.per_row or ask.release.exact):
            with self.site.naming():
                self.site.policy.admit_undeclared(ask.release.tag)
        if kind in ("moments", "weights") and not (ask.release.per_row and self.perturbation):
            self._note_exact_totals()
        # Other simulated sites may run during the arithmetic of moments. Counting reads a table that they may share.
        with aside() if kind == "moments" else nullcontext():
            term = evaluated(ask.payload)
            if ask.route == "sum" and ask.release.per_row and self.perturbation:
                term = self.perturbation.share(ask.release, term, ask.place, turn.index, turn.hello.sites)
            elif ask.route in ("consensus", "mix") and ask.release.per_row and self.perturbation:
                term = self.perturbation.whole(ask.release, term, ask.place, turn.index)
        return Released(term)

    def withheld(self, turn: Turn) -> str:
        if not self.site.policy.show_own_figures:
            return "policy"
        memo = self.site.memo
        if "withheld" not in memo:
            table = self.inputs.table  # a criterion must not learn whether it keeps a few rows here, or none
            memo["withheld"] = "few" if keeps_too_few(table) else withheld_table(table, Floor(self.site.floor))
        return cast(str, memo["withheld"])

    def at_home(self) -> AbstractContextManager[None]:
        """A fault fails the run, so that somebody notices it."""
        return nullcontext()

    def notes(self) -> list[str]:
        """There are none, since a cell that cannot be read stops the run."""
        return []

    def identifier_names(self, table: Table) -> tuple[str, ...]:
        names = own_names(table) or {}
        return tuple(names.get(key, key) for key in sorted(certain(self.site.identifiers(table))))

    def forecast(self, table: Table) -> int | None:
        site = self.site
        limits = replace(site.policy.limits, min_sites=1)  # the forecast is a run of this site alone
        inputs = Inputs(self._included(table), self.model, dict, limits, self.admit)
        alone = {site.name: site.job.introduce(inputs, site.identifiers)}
        with suppress(BadInput):  # a table that is too small to be trained on alone
            return expected_bytes(site, replace(inputs, introductions=lambda: alone), self.hello.sites)
        return None

    def _note_exact_totals(self) -> None:
        """Until exact totals of its values leave, a run that is refused can be mended and tried again."""
        memory = self.site.memory()
        if memory is not None:
            memory.note_exact_totals()

    def _admitted_rows(self) -> Table:
        table = self.read()
        if "hello" in self.parts:
            self.site.check_header(table)  # before a refusal names a column
        self.admit(table)  # before a criterion can fail on a column that the policy forbids
        return self._included(table)

    def _included(self, table: Table) -> Table:
        """Keep the rows that meet the criteria. They may be too few, so they are admitted again."""
        rows = included(table)
        if rows.settings.where:
            self.admit(rows)
        return rows

    def _admit_table(self, table: Table) -> None:
        self._admit_columns(table)
        self._require_declared_identifiers(table)
        labels = list(self.site.settings.target)
        if self.model is not None:
            labels += [name for target in self.model.schema.targets for name in target.columns]
        self.site.policy.admit_labels(table, labels)

    def _admit_columns(self, table: Table) -> None:
        """Refuse a run that would read a column which the policy does not list. An identifier may group the rows."""
        listed = self.site.policy.columns
        if listed is None:
            return
        allowed, names = set(map(name_key, listed)), _header(table, "columns")
        outside = {key for key in names if name_key(names[key]) not in allowed}
        read = dict.fromkeys([*table.features, *columns_read_by(table, self.model)])
        forbidden = [names[key] for key in read if key in outside]
        if forbidden and len(outside) == len(names):  # the header may be a row of data, so it is not quoted
            reason = f"it allows only {listing(listed)}, and its file has none of them"
            raise policy_refusal("columns", reason, f"The file has {listing(forbidden)}.")
        if forbidden:
            raise policy_refusal(
                "columns", f"it does not allow {listing(forbidden)}. Leave such columns out with --ignore"
            )
        group = table.settings.group
        if group and name_key(group) in outside and name_key(group) not in certain(self.site.identifiers(table)):
            reason = f"--group {group!r} is not among them, nor an identifier that the site finds or lists"
            raise policy_refusal("columns", reason)

    def _require_declared_identifiers(self, table: Table) -> None:
        """Refuse a declared identifier that matches no column, since it would protect nothing, unnoticed."""
        declared = self.site.policy.identifiers
        if not declared:
            return
        held = set(map(name_key, _header(table, "identifiers").values()))
        absent = [name for name in declared if name_key(name) not in held]
        if absent and self.site.job.reads == "data":  # a file for evaluation need not have them all
            raise policy_refusal(
                "identifiers", f"its file has no column {listing(absent)}. The site must correct the name"
            )


def _header(table: Table, rule: str) -> dict[str, str]:
    """Give the file's own name for each column. Without a header, the policy's `rule` cannot be applied."""
    names = own_names(table)
    if names is None:
        raise policy_refusal(
            rule, "its file has no header, so the run could give any column any name. The site must add one"
        )
    return names
