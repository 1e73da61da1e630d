"""A site that requires approval sends nothing until it has it, and then only for the very run that was approved."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from flwr.app import Context, Message, RecordDict

from hedgerow import __version__, client_app
from hedgerow.coordinator import roster
from hedgerow.engines import embedded
from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation import keys
from hedgerow.federation.pending import answer, pending_text
from hedgerow.messages import from_content, to_content
from hedgerow.node import approvals
from hedgerow.node.approvals import Approvals
from hedgerow.node.gate import Gate
from hedgerow.storage.records import pack, unpack
from tests.node.recording import only_greeted, raw
from tests.support import QUICK, patients, seeded_key, shares, site_configs

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y", "method": "glm"}
WAITING = b"It is waiting for approval."
STRICT = 3  # the node of site b


class Unanswered(BaseException):
    """The run is waiting, and nobody is going to answer."""


@pytest.fixture
def site(tmp_path, wire, monkeypatch):
    """Three sites, of which b requires approval. While a run waits, the next of `people` acts."""
    rules = {"require-approval": True, "installed-code-only": True, "require-masking": True}
    configs = site_configs(tmp_path, shares(patients(60)), {1: rules}, **{"evaluation-data": "data.csv"})
    site = SimpleNamespace(folder=tmp_path / "b", people=[], log=[], alter=lambda *_: None, configs=configs)
    site.approvals = Approvals(site.folder / "work")

    def pause(_):
        if not site.people:
            raise Unanswered
        site.people.pop(0)()

    def tap(message, context, app):
        if context.node_id == STRICT:
            site.alter(message, context)
        site.log.append((context.node_id, message, reply := app(message, context)))
        return reply

    def run(config=CHECK, *people):
        site.people[:], site.log[:] = people, []
        return embedded.run_as_deployed(configs, config)

    wire(tap)
    monkeypatch.setattr(roster, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic))
    site.run = run
    site.approve = lambda **how: list(answer(site.folder, None, approved=True, **how))
    site.said = lambda: [raw(reply) for node, _, reply in site.log if node == STRICT]
    return site


@pytest.mark.slow
def test_a_run_waits_in_silence_until_it_is_approved_and_the_next_waits_again(site, caplog):
    def look():
        assert only_greeted(site.log)
        assert set(site.said()) == {WAITING}
        assert " sent " not in (site.folder / "work/ledger.txt").read_text()

    with caplog.at_level("INFO", "hedgerow"):
        metrics = site.run(CHECK, look, look, site.approve).metrics
    assert caplog.text.count(f"Waiting for site 'b' to approve run {metrics['run']}") == 1
    assert [each["name"] for each in metrics["sites"]] == ["a", "b", "c"]
    with pytest.raises(Unanswered):
        site.run()
    with pytest.raises(BadInput, match="a run of that name has ended"):
        site.run(CHECK | {"run": metrics["run"]})


def test_a_request_shows_the_other_sites_keys_and_approval_pins_them(site):
    fingerprint = keys.SiteKey.read(site.folder.parent / "a/a.pub").fingerprint
    for standing in "which is NEW here", "as before":
        with pytest.raises(Unanswered):
            site.run()
        assert f"{fingerprint} is 'a', {standing}" in "\n".join(pending_text(site.folder))
        site.approve()
    seeded_key(site.folder.parent / "a/site.key", 7)
    with pytest.raises(BadInput, match="key of site 'a' has changed"):
        site.run()
    assert not site.approvals.pending()


def test_a_rejected_run_sends_nothing_but_the_refusal(site):
    refusal = "Site 'b' has rejected the run: not this year"
    with pytest.raises(BadInput, match=refusal):
        site.run(CHECK, lambda: list(answer(site.folder, None, approved=False, reason="not this year")))
    assert site.said() == [WAITING, refusal.encode(), raw(Message(RecordDict(), STRICT, "query"))]
    assert only_greeted(site.log)
    assert not site.approvals.pending()


@pytest.mark.parametrize(
    "config", [{"target": "absent"}, {"use": "dos"}, {"encoding": "utf-16"}, {"job": "evaluate"}], ids=str
)
def test_no_fault_in_the_file_is_told_before_approval(site, config, tmp_path):
    if "job" in config:
        embedded.train([patients(60).assign(extra=lambda f: f.dose**2)], QUICK | CHECK | {"job": "train"}).save(
            tmp_path / "model"
        )
        config = config | {"model": str(tmp_path / "model")}
        site.log.clear()
    with pytest.raises(Unanswered):
        embedded.run_as_deployed(site.configs[1:2], relaxed(site) | config)
    assert [raw(reply) for *_, reply in site.log] == [WAITING]
    assert "Problem" in "\n".join(pending_text(site.folder))


def relaxed(site):
    """Let site b run by itself."""
    path = site.folder / "site.toml"
    path.write_text(path.read_text().replace("require-masking = true", "require-masking = false"))
    return CHECK


def test_a_rejection_holds_for_the_run_whatever_becomes_of_its_file_or_settings(site):
    config = CHECK | {"run": "20260101-000000-abcdef"}
    with pytest.raises(Unanswered):
        site.run(config)
    (first,) = site.approvals.pending()
    site.approve()
    with pytest.raises(Unanswered):
        site.run(config | {"timeout": 60})
    list(answer(site.folder, None, approved=False))
    with pytest.raises(BadInput, match="has rejected the run"):
        site.run(config)
    (site.folder / "data.csv").unlink()
    with pytest.raises(BadInput, match="has rejected the run"):
        site.run(config)
    assert not site.approvals.pending()
    list(answer(site.folder, first.id, approved=True, standing=True))  # a change of mind
    assert site.approvals.verdict(first).approved


def private(**config):
    columns = {"dose": {"type": "number", "range": [-4, 4]}, "y": {"type": "category", "categories": ["no", "yes"]}}
    columns["patient_id"] = {"type": "number", "range": [0, 100]}
    return {"target": "y", "epsilon": 1, "codebook": json.dumps({"columns": columns}), **config}


@pytest.mark.slow
@pytest.mark.parametrize("config", [{"job": "train"}, {"job": "describe"}, {"where": "patient_id>3"}], ids=str)
def test_a_private_run_is_asked_about_every_column_that_it_reads_and_tells_nothing_of_the_file(site, config):
    for path in site.configs:
        patients(40).assign(patient_id=range(40)).to_csv(path.with_name("data.csv"), index=False)
    shown = []

    def look():
        shown.extend(pending_text(site.folder))
        assert site.said() == [WAITING]
        assert not (site.folder / "work/privacy-budget.sqlite").exists()
        assert site.approvals.pending()[0].forecast > 0
        site.approve()

    site.run(private(**config), look)
    titles = {line[:14].strip(): line for line in shown}
    assert ("'patient_id'" in titles["Columns"], titles.keys() & {"Identifiers", "Problem"}) == (True, set())
    assert site.approvals.requests()[0].data.encode() not in b"".join(site.said())


def test_a_run_that_the_policy_refuses_anyway_troubles_nobody(site):
    with pytest.raises(BadInput, match="'require-masking'"):
        site.run(CHECK | {"masking": False})
    assert not site.approvals.requests()


@pytest.mark.slow
def test_a_standing_approval_holds_for_the_same_terms_alone_until_it_is_withdrawn(site):
    site.run(CHECK, lambda: site.approve(standing=True))
    ((name, _),) = site.approvals.standing()
    patients(30, seed=1).to_csv(site.folder / "data.csv", index=False)  # new rows, the same columns
    site.run()
    for change in ({"seed": 1}, {"missing": "age=28"}, {"timeout": 60}, {"job": "train"}):
        with pytest.raises(Unanswered):
            site.run(CHECK | change)
        assert site.said() == [WAITING]
    assert "missing was [] and is" in " ".join(" ".join(pending_text(site.folder)).split())
    with pytest.raises(Unanswered):
        site.run(CHECK | {"only": ["a", "b"], "masking": True})
    patients(30).assign(salary=1).to_csv(site.folder / "data.csv", index=False)
    with pytest.raises(Unanswered):
        site.run()
    patients(30).to_csv(site.folder / "data.csv", index=False)
    list(answer(site.folder, name, approved=False))
    with pytest.raises(Unanswered):
        site.run()


def other_setting(parts, context):
    context.run_config = context.run_config | {"missing": "age=28"}
    turn = unpack(parts["turn"])
    settings = embedded.resolve_run(context.run_config)[1].as_config()
    parts["turn"] = pack(replace(turn, hello=replace(turn.hello, settings=approvals.digest_of(settings))))


def in_hello(**changes):
    def alter(parts, _):
        turn = unpack(parts["turn"])
        parts["turn"] = pack(replace(turn, hello=replace(turn.hello, **changes)))

    return alter


def other_member(parts, _):
    first, *others = unpack(parts["members"])
    parts["members"] = pack([replace(first, name="z"), *others])


def greeting_in_front(parts, context):
    parts["hello"] = pack(unpack(parts["turn"]).hello)
    in_hello(sites=2)(parts, context)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("serial", "change"),
    [
        (3, other_setting),
        (3, in_hello(names=("a", "b", "z"))),
        (3, in_hello(run="20260101-000000-abcdef")),
        (3, in_hello(sites=4)),
        (2, other_member),
        (2, greeting_in_front),
    ],
    ids=["setting", "roster", "run", "count", "members", "two headings"],
)
def test_every_message_is_held_to_what_was_approved(site, serial, change):
    def alter(message, context):
        if "turn" in (parts := from_content(message.content)) and unpack(parts["turn"]).serial == serial:
            change(parts, context)
            message.content = to_content(parts)
            site.log.clear()

    site.alter = alter
    with pytest.raises((BadInput, RunFailed), match=r"'require-approval'|in one message"):
        site.run(CHECK, site.approve)
    assert next(reply for node, _, reply in site.log if node == STRICT).has_error()


def test_an_approval_can_be_withdrawn_in_the_middle_of_a_run(site):
    def withdraw(message, _):
        if "members" in from_content(message.content):
            list(answer(site.folder, site.approvals.requests()[0].id, approved=False))

    site.alter = withdraw
    with pytest.raises(BadInput, match="has rejected the run"):
        site.run(CHECK, site.approve)
    assert "round 2" not in (site.folder / "work/ledger.txt").read_text()


def test_the_gate_sends_nothing_that_was_not_put_to_it(site, monkeypatch):
    monkeypatch.setattr(Gate, "authorise", lambda *_: None)
    with pytest.raises(RunFailed, match="has not approved"):
        site.run()
    assert b"dose" not in b"".join(site.said())


@pytest.mark.slow
def test_an_approval_to_evaluate_is_for_one_model(site, tmp_path):
    for seed in (0, 1):
        embedded.train([patients(60, seed)], QUICK | CHECK | {"job": "train"}).save(tmp_path / f"model-{seed}")
    first, second = (CHECK | {"job": "evaluate", "model": str(tmp_path / f"model-{seed}")} for seed in (0, 1))
    assert site.run(first, lambda: site.approve(standing=True)).metrics["scores"]["y"]["rows"] == 60
    with pytest.raises(Unanswered):
        site.run(second)
    assert site.said() == [WAITING]


@pytest.mark.slow
def test_the_wait_has_a_deadline_and_a_late_approval_holds_for_the_resumed_run(site, tmp_path):
    config = QUICK | CHECK | {"job": "train", "out": str(tmp_path / "run"), "timeout": 1e-6}
    with pytest.raises(RunFailed, match="'b' did not approve the run"):
        site.run(config)
    site.approve()
    assert site.run(config | {"resume": True}).model is not None


@pytest.mark.slow
def test_the_request_is_in_plain_words_and_the_coordinators_text_stays_text(site, command):
    hostile = "x\x1b[2J\n  Other sites None\u202e"
    with pytest.raises(Unanswered):
        site.run(CHECK | {"missing": hostile})
    status, shown, _ = command("site", "pending", site.folder)
    assert status == 0
    assert all(line.isprintable() for line in shown.splitlines())
    assert [line for line in shown.splitlines() if line.startswith("  Other sites")] == [
        line for line in shown.splitlines() if "'a', 'c'" in line
    ]
    assert "'dose', 'age', 'ward', 'y'" in shown
    (request,) = site.approvals.pending()
    assert all(key in shown for key in request.terms.settings)
    command("site", "approve", site.folder, request.id)
    sent = site.run(CHECK | {"missing": hostile, "run": request.run}).metrics["sites"][1]["bytes"]
    assert request.forecast == pytest.approx(sent, rel=0.3)
    assert (site.folder / "work/ledger.txt").read_text("utf-8").replace("\n", "").isprintable()


def test_a_request_spells_out_subgroups_and_survival(site):
    with pytest.raises(Unanswered):
        site.run({"job": "describe", "target": "age", "event": "y", "by": "ward"})
    shown = " ".join(" ".join(pending_text(site.folder)).split())
    assert "'age' is a follow-up time, and 'y' says whether the event ended it. Survival curves are drawn." in shown
    assert "for each value of 'ward'" in shown
    assert "Most totals have noise. The result names the columns and their common categories." in shown


@pytest.mark.slow
def test_a_request_whose_file_is_missing_names_the_model_and_no_change_of_columns(site, tmp_path):
    model = site.run(QUICK | CHECK | {"job": "train", "out": str(tmp_path / "model")}, site.approve).model
    (site.folder / "data.csv").unlink()
    with pytest.raises(Unanswered):
        site.run(CHECK | {"job": "evaluate", "model": str(tmp_path / "model")})
    shown = " ".join(" ".join(pending_text(site.folder)).split())
    assert (model.model_id in shown, "Problem" in shown, "without the column" in shown) == (True, True, False)


@pytest.mark.parametrize(("config", "stays"), [({}, False), ({"wait": 60}, True), ({"job": "train"}, True)], ids=str)
def test_a_stopped_runs_request_stays_only_if_the_run_can_come_back(site, config, stays):
    seen = []
    site.alter = lambda message, context: seen.append((message, context))
    with pytest.raises(Unanswered):
        site.run(CHECK | config)
    greeting, context = seen[0]
    client_app.app(Message(greeting.content, STRICT, "query.close"), context)  # as a site's service does by itself
    assert len(site.approvals.pending()) == stays


def test_an_unnamed_answer_never_goes_to_a_request_that_replaced_the_one_shown(site):
    with pytest.raises(Unanswered):
        site.run()
    list(pending_text(site.folder))
    (read,) = site.approvals.pending()
    with pytest.raises(Unanswered):
        site.run(CHECK | {"seed": 1})
    with pytest.raises(BadInput, match="Name one of the requests"):
        site.approve()
    site.approvals.end(read.run)
    with pytest.raises(BadInput, match="has given way to another"):
        site.approve()


def test_a_coordinator_cannot_fill_the_disk_with_requests(site, monkeypatch):
    monkeypatch.setattr(approvals, "MOST_UNANSWERED", 2)
    for seed in range(3):
        with pytest.raises(Unanswered):
            site.run(CHECK | {"seed": seed})
    assert len(site.approvals.requests()) == 2


def test_a_request_that_was_shown_is_never_pushed_out(site, monkeypatch):
    monkeypatch.setattr(approvals, "MOST_UNANSWERED", 2)
    with pytest.raises(Unanswered):
        site.run()
    list(pending_text(site.folder))
    (read,) = site.approvals.pending()
    for seed in (1, 2, 3):
        site.approvals.file(replace(read, run=f"other-{seed}", asked=f"9999-{seed}"))
    for seed in (1, 2):
        site.approvals.end(f"other-{seed}")
    site.approvals.end(read.run)
    with pytest.raises(BadInput, match="has given way to another"):
        site.approve()


@pytest.mark.parametrize(
    ("node", "refusal"),
    [
        ({"app-version": "0.0.1"}, f"Site 'b'.*Hedgerow {__version__} cannot read the messages of .* '0.0.1'"),
        ({"app": "someone/else"}, "Site 'b'.*this run's app is 'someone/else'"),
    ],
)
def test_installed_code_refuses_another_app_or_a_message_that_it_cannot_read_by_name(site, node, refusal):
    own = {"site": str(site.configs[1]), "installed": True, "app": "hedgerow/hedgerow", "app-version": __version__}
    with EmbeddedGrid(client_app.app, [], {}):
        message = Message(to_content({"hello": b"of another version"}), STRICT, "query")
        reply = client_app.answer_as_installed(message, Context(1, STRICT, own | node, RecordDict(), {}))
    with pytest.raises(BadInput, match=refusal):
        roster.succeeded("b", reply)
    assert "stopped: " in (site.folder / "work/ledger.txt").read_text()


@pytest.mark.parametrize(
    ("alter", "refusal"),
    [
        (lambda _, context: context.node_config.pop("installed", None), "must be started with `hedgerow site start`"),
        (lambda _, context: setattr(context, "run_config", context.run_config | {"seed": 7}), "takes no default"),
    ],
    ids=["stock SuperNode", "defaults in the bundle"],
)
def test_installed_code_only_refuses_what_it_cannot_vouch_for(site, alter, refusal):
    site.alter = alter
    with pytest.raises(BadInput, match=refusal):
        site.run()
    assert not site.approvals.requests()
