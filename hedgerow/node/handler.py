"""What a site does with one message: admit the run, replay its job, and hand what follows to the gate."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from hedgerow.data.coded import CodedTable
from hedgerow.data.criteria import included
from hedgerow.errors import RunFailed, listing
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.replay import Ask, Journal, ReplayedSite, Suspended
from hedgerow.exchange.site import Site, Training, Weights
from hedgerow.exchange.withholding import FloorStatus
from hedgerow.formatting import counted
from hedgerow.jobs.adapting import adapt_after_training
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.own_figures import floor_status_of_table
from hedgerow.jobs.results import JobResult
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.node.approvals import Approvals
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.columns import refuse_model, refuse_row_as_header
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.gate import Gate
from hedgerow.node.labels import write_labels
from hedgerow.node.local import LocalSite
from hedgerow.node.own_report import REPORT, keep_own_terms, write_report
from hedgerow.run_folder import write_model
from hedgerow.run_folder.adaptations import SiteAdaptation, write_adaptation
from hedgerow.run_folder.ownership import LABELS
from hedgerow.storage.records import unpack


@dataclass
class MessageHandler:
    """`parts` are the message's buffers. Nothing here outlives it: a deployed site is a new process each time."""

    site: LocalSite
    store: CheckpointStore
    gate: Gate
    parts: dict[str, bytes]

    @property
    def _private(self) -> bool:
        return self.site.settings.epsilon is not None

    @cached_property
    def turn(self) -> Turn:
        return cast(Turn, unpack(self.parts["turn"]))

    @cached_property
    def inputs(self) -> Inputs:
        """What the job reads, if the site's policy admits the run. A job's model comes with every message."""
        learner_of(self.site.settings.method)
        model: Model | None = unpack(self.parts["model"]) if self.site.job.needs_model else None
        with self.site.naming():
            table = self.site.table([column.name for column in model.schema.categorical] if model else ())
            if self.site.config is not None and "hello" in self.parts and not self._private:
                refuse_row_as_header(table)  # before a refusal names a column
            self.gate.admit(table, model)  # before a criterion can fail on a column that the policy forbids
            table = included(table)
            if table.settings.where and not self._private:  # where a refusal would count the rows for free
                self.gate.admit(table, model)
        return Inputs(
            table,
            model,
            lambda: {name: unpack(row.tobytes()) for name, row in unpack(self.parts["introductions"]).items()},
            self.site.policy.limits,
            lambda rows: self.gate.admit(rows, model),
        )

    def greet(self) -> None:
        """Answer the first message of a session."""
        site, settings = self.site, self.site.settings
        sites = unpack(self.parts["hello"]).sites
        method = f" with {settings.method}" * (site.job.name != "describe")
        targets = f", for {listing(settings.label_columns, most=20)}" * bool(settings.label_columns)
        self.gate.note(f"asked to {site.job.name}{method} at {counted(sites, 'site')}{targets}")
        self.gate.note(f"settings: {json.dumps(settings.as_config(), ensure_ascii=False)}")
        self.store.forget_earlier_keys()
        inputs = self.inputs
        if isinstance(inputs.table, CodedTable):
            for line in inputs.table.notes():
                self.gate.note(f"kept here: {line}")
            self.gate.send_greeting(self.parts, None, "")
            return
        with site.naming():
            if inputs.model is not None and site.config is not None:
                refuse_model(inputs.table, inputs.model, site.identifiers(inputs.table))
            introduction = site.job.introduce(inputs, site.identifiers)
        self.gate.standing = self._floor_status()
        self.gate.send_greeting(self.parts, introduction, site.fingerprint(self.inputs.table))

    def close(self) -> None:
        """Learn that the session is over. If the message says `final`, the run will never be resumed."""
        self.gate.forget_keys()
        if not self.store.finished:
            self.gate.note("closed: the run ended unfinished, and its masking keys are deleted")
        if isinstance(self.site, DeployedSite) and ("final" in self.parts or not self.site.resumable):
            self.store.discard()
            Approvals(self.site.config.work).end(unpack(self.parts["hello"]).run)
        self.gate.send_closed()

    def advance(self) -> None:
        """Take the last exchange's answers, and run on to the next one or to the end."""
        turn, journal = self.turn, self.store.journal(self.turn)
        self.gate.hold_to_greeting(self.parts, turn)
        journal.file(self.gate.opened(self.parts, turn))
        if "members" in self.parts:
            with self.site.naming():
                self.gate.accept_keys(unpack(self.parts["members"]), turn)
        asks, result = self._replay(journal)
        if not asks:
            return self._finish(result, journal)
        asks = [ask for ask in asks if ask.route != "fedavg"] or asks[:1]  # FedAvg waits until nothing else is asked
        self.gate.send_exchanges(asks, journal, turn)
        if isinstance(self.site, DeployedSite):
            keep_own_terms(self.site, asks)
        return self.store.keep(journal, turn, turn.checkpoint or asks[0].route == "fedavg")

    def train(self, weights: Weights | None, number: int, proximal_mu: float) -> None:
        """One round of the FedAvg that the job awaits, from its seeded weights if none came. The journal stays."""
        self.gate.hold_to_greeting(self.parts, self.turn)
        asks = self._replay(self.store.journal(self.turn))[0]
        if not asks or asks[0].route != "fedavg":
            raise RunFailed("It was told to train, but its method does not await FedAvg.")
        training: Training = asks[0].payload
        trained = training.train(training.start() if weights is None else weights, number, proximal_mu)
        self.gate.send_weights(asks[0], *trained, self.turn)

    def _floor_status(self) -> FloorStatus:
        site, table, model = self.site, self.inputs.table, self.inputs.model
        if self._private or not site.policy.show_own_figures:
            return "policy"
        if "standing" not in site.memo:
            site.memo["standing"] = floor_status_of_table(table, model.schema if model else None, site.floor)
        return cast(FloorStatus, site.memo["standing"])

    def _replay(self, journal: Journal) -> tuple[list[Ask], JobResult | None]:
        local, turn = self.site, self.turn
        if local.config is not None and not self._private and local.fingerprint(self.inputs.table) != turn.fingerprint:
            raise RunFailed("Its data file changed during the run.")
        self.gate.standing = self._floor_status()
        plain = Site(
            local.name, turn.index, turn.hello.sites, local.masked, local.memo, local.floor, self.gate.withheld(turn)
        )
        site = ReplayedSite(plain, journal, local.shared.begin(turn.stamp), exact=local.settings.sum == "tree")
        with suppress(Suspended):
            return [], local.job.run(site, self.inputs)
        return site.asks, None

    def _finish(self, result: JobResult | None, journal: Journal) -> None:
        site, table = self.site, self.inputs.table
        if result is not None and result.model is not None and site.results is not None:
            with self._at_home():
                self._keep(result.model, site.results)
        self.gate.send_results((result, journal.traces), table.rows_left_out if site.owns_file else {}, self.turn)
        if result is not None and isinstance(site, DeployedSite):
            with self._at_home():
                write_report(site, table, result, self.turn.hello.names, bool(self.gate.withheld(self.turn)))
            self.gate.note(f"finished: its report is {(site.results / REPORT).relative_to(site.config.work.parent)}")
        self.store.finish()

    @contextmanager
    def _at_home(self) -> Iterator[None]:
        """In a private run, work on the rows that fails must not show in the reply."""
        try:
            yield
        except Exception as error:
            if not self._private or self.site.config is None:
                raise
            self.gate.note(f"kept here: its own files of this run could not all be written: {error}")

    def _keep(self, joint: Model, folder: Path) -> None:
        """Write what stays at the site. The adaptation is made outside the job, so it is in no journal and no reply."""
        site, table = self.site, self.inputs.table
        if site.config is not None:
            write_model(joint, folder)
        if (adaptation := adapt_after_training(joint, table, self.turn.hello.sites)) is not None:
            reading = site.config.reading if site.config is not None else {}
            write_adaptation(SiteAdaptation(site.name, joint.model_id, adaptation, reading), folder)
        write_labels(joint.adapted(adaptation), table, folder / LABELS)
