"""What a site does with one message: it admits the run, replays its job, and hands what follows to the gate.

The coordinator sends five kinds of message, and `MessageHandler` has a method for each. The handler knows neither
whether the site is deployed or simulated, which `LocalSite` hides, nor whether the run is ordinary or private, which
`choose_run` settles once.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import cast

from hedgerow.errors import RunFailed, listing
from hedgerow.exchange.masks import digest
from hedgerow.exchange.protocol import Hello, Turn
from hedgerow.exchange.replay import Ask, Journal, ReplayedSite, Suspended
from hedgerow.exchange.site import Site, Training, Weights
from hedgerow.formatting import counted
from hedgerow.jobs.results import JobResult, RunResult
from hedgerow.messages import Parts
from hedgerow.node.fedavg_rounds import admit_fedavg_round
from hedgerow.node.gate import Gate
from hedgerow.node.ledger import Event
from hedgerow.node.local import LocalSite
from hedgerow.node.ordinary import OrdinaryRun
from hedgerow.node.private import PrivateRun
from hedgerow.node.run import SiteRun
from hedgerow.report.metrics import metrics_of
from hedgerow.storage.records import pack, unpack

_MOST_TARGETS_LISTED = 20  # in the ledger's line, which the next line's settings complete


def choose_run(site: LocalSite, hello: Hello, parts: Parts) -> SiteRun:
    """Choose between an ordinary and a differentially private run. No other code of a site asks which it is."""
    if site.settings.epsilon is None:
        return OrdinaryRun(site, hello, parts)
    return PrivateRun(site, hello, parts)


class MessageHandler:
    """Answers one message. Each public method ends with the reply in `gate.reply`, or raises.

    A deployed site may be a new process at any message, so all that a later one needs is in the site's `store`. What
    the site holds in memory besides only saves time.

    Parameters
    ----------
    run
        The run that the message belongs to, with the site and the message's buffers.
    gate
        Builds the reply.
    """

    def __init__(self, run: SiteRun, gate: Gate) -> None:
        self._run, self._gate = run, gate
        self._site, self._parts = run.site, run.parts

    def greet(self) -> None:
        """Answer the first message of a session with who the site is and what it holds."""
        self._note_request()
        self._site.store.forget_earlier_keys()
        self._gate.send_greeting(self._run.greet())
        self._site.hold("")

    def agree_key(self) -> None:
        """Take the sites' greetings, and send this site's part of their common key."""
        self._gate.hold_to_greeting(self._turn)
        self._gate.send_keys(unpack(self._parts["members"]), self._turn)
        self._site.hold("")

    def advance(self) -> None:
        """Take the answers to the last reply, and run the job on to its next exchanges or to its end."""
        turn, gate = self._turn, self._gate
        journal = self._site.store.journal(turn)
        gate.hold_to_greeting(turn)
        journal.file(gate.answers(journal, turn))
        if "introductions" in self._parts:  # the first round of the session's work
            self._parts["introductions"] = gate.introductions(turn)
        asks, result = self._replay(journal)
        if asks:
            self._ask(asks, journal)
            self._site.hold(turn.stamp)
        else:
            self._finish(result, journal)

    def train(self, weights: Weights | None, number: int, proximal_mu: float) -> None:
        """Do one round of the FedAvg that the job awaits. The journal stays as it is.

        Parameters
        ----------
        weights
            The average of the round before. In the first round there is none, and the site makes the seeded weights.
        number
            The round's number, from 1.
        proximal_mu
            The weight of FedProx's pull towards that average, or 0.

        Raises
        ------
        RunFailed
            If the job awaits no FedAvg, or the site has answered this round before.
        """
        self._gate.hold_to_greeting(self._turn)
        journal = self._site.store.journal(self._turn)
        asks, _ = self._replay(journal)
        if not asks or asks[0].route != "fedavg":
            raise RunFailed("It was told to train, but its method does not await FedAvg.")
        training: Training = asks[0].payload
        if not 1 <= number <= training.plan["rounds"]:
            raise RunFailed(
                f"It was told to train in round {number}, and its method asked for {training.plan['rounds']}."
            )
        began = digest(pack((weights, number, proximal_mu)))
        admit_fedavg_round(self._site.store, self._turn.hello, asks[0].place, number, began)
        start = training.start() if weights is None else weights
        trained, loss = training.train(start, number, proximal_mu)
        self._gate.send_weights(asks[0], trained, loss, self._turn, pack((weights, number, proximal_mu, journal.heard)))
        self._site.hold(self._turn.after)

    def close(self) -> None:
        """Learn that the session is over. If the message says `final`, the run will never be resumed."""
        self._gate.forget_keys()
        if not self._site.store.finished:
            self._site.ledger.note(Event.CLOSED, "the run ended unfinished, and its masking keys are deleted")
        self._site.end_session(final="final" in self._parts)
        self._gate.send_closed()

    @cached_property
    def _turn(self) -> Turn:
        return cast(Turn, unpack(self._parts["turn"]))

    def _note_request(self) -> None:
        job, settings, ledger = self._site.job, self._site.settings, self._site.ledger
        request = job.name
        if job.uses_method:
            request += f" with {settings.method}"
        request += f" at {counted(self._run.hello.sites, 'site')}"
        if settings.label_columns:
            request += f", for {listing(settings.label_columns, most=_MOST_TARGETS_LISTED)}"
        ledger.note(Event.ASKED, request)
        ledger.note(Event.SETTINGS, json.dumps(settings.as_config(), ensure_ascii=False))

    def _replay(self, journal: Journal) -> tuple[list[Ask], JobResult | None]:
        """Run the job from its first line. Returns the exchanges that it awaits or, with none, its result."""
        site, turn = self._site, self._turn
        site.go_on_from(turn.after)
        self._run.admit_round(turn)
        view = Site(site.name, turn.index, turn.hello.sites, site.masked, site.memo, site.floor)
        view.withheld, view.perturbation = self._run.withheld(turn), self._run.perturbation
        replayed = ReplayedSite(view, journal, site.shared.begin(turn.stamp), exact=site.settings.sum == "tree")
        with suppress(Suspended):
            return [], self._run.work(replayed)
        return replayed.asks, None

    def _ask(self, asks: list[Ask], journal: Journal) -> None:
        """Send the exchanges that the job awaits. FedAvg takes many rounds, so it waits until nothing else is asked."""
        turn = self._turn
        quick = [ask for ask in asks if ask.route != "fedavg"]
        sent = quick or asks[:1]
        self._gate.send_exchanges(sent, journal, turn)
        self._site.keep_for_report(sent)
        self._site.store.keep(journal, turn, checkpoint=turn.checkpoint or not quick)

    def _published(self, result: JobResult | None) -> RunResult | None:
        """Reduce a result to what the run folder is written from. The coordinator gets nothing else of it."""
        if result is None:
            return None
        metrics = metrics_of(result, self._site.settings)
        schema, findings = result.schema, result.findings
        if findings is not None and self._site.job.name != "check":  # which alone prints the sites' counts
            findings = replace(findings, sites=())
        if result.cohort is not None:  # whose table has the number of rows as it may be shown
            schema = replace(schema, rows=0)
        return RunResult(schema, metrics, findings, result.model, result.cohort)

    def _finish(self, result: JobResult | None, journal: Journal) -> None:
        """Send the result, and write what stays at the site."""
        site, run, turn = self._site, self._run, self._turn
        if result is not None and result.model is not None:
            site.keep_model(run, result.model)
        rows_left_out = run.inputs.table.rows_left_out if site.owns_file else {}
        self._gate.send_results(lambda: (self._published(result), journal.traces), rows_left_out, turn)
        if result is not None:
            site.write_report(run, result, withheld=bool(run.withheld(turn)))
        site.store.finish()
