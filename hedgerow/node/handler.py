"""What a site does with one message."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from flwr.app import Array, ArrayRecord, Context, MetricRecord, RecordDict

from hedgerow import jobs
from hedgerow.data.table import Table
from hedgerow.errors import RunFailed
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import Hello, Member, Request, Turn, installed_versions, weighted_update
from hedgerow.exchange.replay import Ask, Journal, ReplayedSite, Suspended, Training
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema import introduce
from hedgerow.messages import from_content, to_content
from hedgerow.models.model import Model, import_records
from hedgerow.node import gate as outbox
from hedgerow.node import ledger
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.deployed import Holding
from hedgerow.node.keyring import Keyring
from hedgerow.node.labels import write_labels
from hedgerow.run_folder import write_model
from hedgerow.storage.records import AnyArray, pack, unpack


class MessageHandler:
    """Nothing here outlives the message: a deployed site is a new process each time."""

    def __init__(self, content: RecordDict, context: Context) -> None:
        self.content = content
        self.parts = from_content(content)
        self.hello: Hello = unpack(self.parts["hello"]) if "hello" in self.parts else self.turn.hello
        self.holding = Holding(context, self.hello)
        self.memory = CheckpointStore(self.holding, context.state)
        self.keyring = Keyring(self.holding, self.memory)

    @cached_property
    def turn(self) -> Turn:
        turn: Turn = unpack(self.parts["turn"])
        return turn

    @cached_property
    def model(self) -> Model | None:
        """The model to evaluate, which comes with every message of that job."""
        if "model" not in self.parts:
            return None
        import_records(self.holding.settings.method)
        model: Model = unpack(self.parts["model"])
        return model

    @cached_property
    def table(self) -> Table:
        return self.holding.table([column.name for column in self.model.schema.categorical] if self.model else ())

    def greet(self) -> RecordDict:
        """Say who this site is and what columns it has, if its policy admits the run."""
        holding, settings = self.holding, self.holding.settings
        opening = f"{holding.launch.job} with {settings.method} at {self.hello.sites} sites, targets {settings.target}"
        self.note(f"asked to {opening}")
        table = self.table
        with holding.naming():
            if self.model:
                jobs.task_of(self.model.schema, table)  # refuses a wrong file before any site has sent a score
            introduction = pack(None if self.model else introduce(table))
        keys = self.keyring.offer(self.hello) if holding.masked else ("", "", "")
        fingerprint = holding.workspace.fingerprint(table)
        shown = holding.policy.show_own_figures
        member = pack(Member(holding.name, holding.position, holding.config is not None, fingerprint, shown, *keys))
        what = "name, versions, file fingerprint, public keys, column names and types"
        self.note(ledger.sent(1, "gather", what, None, len(member) + len(introduction), masked=False))
        return to_content({"versions": pack(installed_versions()), "member": member, "introduction": introduction})

    def advance(self) -> RecordDict:
        """Take the last exchange's answers, and run on to the next one or to the end."""
        journal = self.memory.journal(self.turn)
        outbox.file_answers(journal, self.parts)
        if "members" in self.parts and self.holding.masked:
            with self.holding.naming():
                self.keyring.accept(unpack(self.parts["members"]), self.turn)
        asks, result = self._replay(journal)
        if not asks:
            return to_content(self._finish(result, journal))
        buffers = outbox.post(asks, journal, self.holding, self.keyring, self.turn)
        self.memory.keep(journal, self.turn, self.turn.checkpoint or unpack(buffers["request"]).fedavg is not None)
        return to_content(buffers)

    def train(self) -> RecordDict:
        """One round of the FedAvg that the function awaits. The journal does not move."""
        ask = outbox.awaited_training(self._replay(self.memory.journal(self.turn))[0])
        training: Training = ask.payload
        config: dict[str, Any] = dict(self.content.config_records["config"])
        sent = self.content.array_records["arrays"]
        weights = sent["weights"].numpy() if sent else training.start()
        weights, loss = training.train(weights, config["server-round"], config.get("proximal-mu", 0.0))
        values: AnyArray = weights
        metrics = MetricRecord({"num-examples": int(training.rows), "loss": float(loss)})
        if self.holding.masked:
            weighted_update(vector := Vector(masked_sites=len(config["sample"])), weights, training.rows, loss)
            with self.holding.naming():
                values, metrics = self.keyring.mask(vector, self.turn, config["sample"]), MetricRecord()
        outbox.check_size(values.nbytes, self.holding)
        self.note(ledger.sent(self.turn.serial, "fedavg", ask.tag, weights, values.nbytes, self.holding.masked))
        return RecordDict({"arrays": ArrayRecord({"weights": Array(values)}), "metrics": metrics})

    def note(self, line: str) -> None:
        ledger.note(self.holding.ledger, self.hello.run, [line])

    def _replay(self, journal: Journal) -> tuple[list[Ask], Any]:
        holding, turn, workspace = self.holding, self.turn, self.holding.workspace
        if holding.config is not None and self.table.fingerprint() != turn.fingerprint:
            raise RunFailed("Its data file changed during the run.")
        shown = turn.shown and holding.policy.show_own_figures
        plain = Site(holding.name, turn.index, self.hello.sites, holding.masked, shown)
        plain.memo = workspace.memos[turn.index]
        site = ReplayedSite(plain, journal, workspace.commons.begin(turn.stamp), exact=holding.settings.sum == "tree")
        with suppress(Suspended):
            return [], self._job(site)
        return site.asks, None

    def _job(self, site: Site) -> Any:
        if (function := self.holding.workspace.function) is not None:
            return function(site)
        if self.model:
            return jobs.evaluate(site, self.table, self.model)
        job = jobs.train if self.holding.launch.job == "train" else jobs.check
        return job(
            site,
            self.table,
            lambda: {name: unpack(row.tobytes()) for name, row in unpack(self.parts["introductions"]).items()},
        )

    def _finish(self, result: Any, journal: Journal) -> dict[str, bytes]:
        holding, turn = self.holding, self.turn
        buffers = {"request": pack(Request("done", ("results",), done=True))}
        if not isinstance(result, jobs.JobResult):
            holding.workspace.results[turn.index] = result
            return buffers
        if result.model is not None and holding.results is not None:
            if holding.config is not None:
                write_model(result.model, holding.results)
            write_labels(result.model, self.table, holding.results / "labels.csv")
        if turn.shown and holding.policy.show_own_figures:
            buffers["rows-left-out"] = pack(
                self.table.rows_left_out if holding.workspace.owns_file(holding.position) else {}
            )
        if turn.index == 0:
            buffers["outcome"] = pack((result, journal.traces))
        what = "the network's results, which every site holds" if turn.index == 0 else "that it has finished"
        self.note(ledger.sent(turn.serial, "result", what, None, sum(map(len, buffers.values())), masked=False))
        self.memory.finish()
        return buffers
