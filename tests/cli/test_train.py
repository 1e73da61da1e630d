"""`hedgerow train`, its run folder, and resuming."""

import gc
import json
import tracemalloc
from pathlib import Path

import pytest
from flwr.app import Error, Message

import hedgerow
from hedgerow.engines import embedded
from hedgerow.errors import BadInput, RunFailed
from tests.support import QUICK, patients, shares, site_configs

TRAIN = ("train", "table.csv.gz", "--target", "y", "--out", "run", "--sites", "3")
FAST = (*TRAIN, "--folds", "0", "--set", "rounds=3")
TINY_ENCODER = ("--method", "tabfedsl", "--set", "rounds=4")


@pytest.fixture
def table(tmp_path):
    (frame := patients(150)).to_csv(tmp_path / "table.csv.gz", index=False)
    return frame


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def losing_a_site(wire, messages):
    """The last site goes silent after this many messages. Returns the list of those that it was sent."""
    seen = []

    def tap(message, context, answer):
        if context.node_id == 4:
            seen.append(message)
            if messages is not None and len(seen) > messages:
                return Message(Error(5, "node unavailable"), reply_to=message)
        return answer(message, context)

    wire(tap)
    return seen


def test_train_prints_scores_and_leaves_a_folder_that_predicts(command, table):
    status, output, progress = command(*TRAIN, "--topology", "ring", "--labelled", "0.8", "--folds", "2")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert status == 0
    assert metrics["model_id"] in output
    assert "Round 1" in progress
    assert metrics["scores"]["y"]["accuracy"] > 0.75
    assert 0 < metrics["rounds"] <= 17 < metrics["hops"] < metrics["bytes_per_site"]
    assert sorted(path.name for path in Path().iterdir()) == ["run", "run.sites", "table.csv.gz"]
    assert sum(len(path.read_text().splitlines()) - 1 for path in Path("run.sites").glob("*/labels.csv")) == 30
    fresh = patients(200, seed=1)
    assert ((hedgerow.load("run").probabilities(fresh)["y"][:, 1] > 0.5) == (fresh.y == "yes")).mean() > 0.8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("train", "table.csv.gz", "--out", "run"), "--target"),
        (("train", "table.csv.gz", "--target", "y"), "--out"),
        (("train", "absent.csv", "--target", "y", "--out", "run"), "absent.csv"),
        ((*TRAIN, "--target", "outcome"), "no column 'outcome'"),
        ((*TRAIN, "--topology", "edges.txt"), "disconnected"),
        ((*TRAIN, "--topology", "mesh"), "'ring'"),
        ((*TRAIN, "--set", "sead=1"), "no key 'sead'. Did you mean 'seed'?"),
        ((*TRAIN, "--set", "seed=many"), "'seed' cannot be 'many'"),
        ((*TRAIN, "--set", "seed"), "KEY=VALUE"),
        ((*TRAIN, "--set", "max-message-mb=0.000001"), "max-message-mb"),
        ((*TRAIN, "--method", "forest"), "no method 'forest'"),
        ((*TRAIN, "--missing", "y=yes", "--missing", "y=no"), "No site has a label"),
        ((*TRAIN, "--missing", "y=yes"), "only one class"),
        (("train", "few.csv", *TRAIN[2:], "--sites", "5"), "4 rows cannot be dealt"),
        ((*TRAIN, "--resume"), "no unfinished run"),
        ((*TRAIN, "table.csv.gz"), "given twice"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_leaves_nothing(command, table, arguments, cause):
    Path("edges.txt").write_text("0 1\n")
    table[:4].to_csv("few.csv", index=False)
    status, _, errors = command(*arguments)
    assert status == 2
    assert cause in errors.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["edges.txt", "few.csv", "table.csv.gz"]


def test_a_message_that_will_be_too_large_is_refused_before_training(wire):
    seen = losing_a_site(wire, None)
    with pytest.raises(BadInput, match="would send a message"):
        embedded.train(shares(patients()), {"target": "y", "features": 400, "max-message-mb": 0.2})
    assert len(seen) <= 5  # the introductions, the schema's three rounds, and the refusal


def test_an_earlier_run_folder_survives_all_but_a_successful_overwrite(command, table, wire):
    command(*FAST)
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    status, _, errors = command(*FAST)
    assert (status, "already exists" in errors) == (2, True)
    losing_a_site(wire, 5)
    assert command(*FAST, "--seed", "1", "--overwrite")[0] == 1
    assert contents("run") == before
    losing_a_site(wire, None)
    assert command(*FAST, "--seed", "1", "--resume")[0] == 0
    assert contents("run")["run/model.json"] != before["run/model.json"]
    assert Path("run/notes.txt").read_text() == "mine"


def test_overwrite_leaves_other_folders_alone(command, table):
    Path("run").mkdir()
    Path("run/settings.json").write_text("mine")
    status, _, errors = command(*FAST, "--overwrite")
    assert (status, "not a run folder" in errors) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.json", lambda content: content[:-9], "damaged"),
        ("model.json", lambda content: content.replace(b"north", b"nerth"), "damaged"),
        pytest.param("model.json", lambda content: b"[]", "damaged", marks=pytest.mark.extended),
        ("model.json", lambda content: content.replace(b'"format": ', b'"format": 9'), "later Hedgerow"),
        ("model.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
    ],
)
def test_a_damaged_run_folder_is_refused(command, table, name, damage, cause):
    command(*FAST)
    Path("run", name).write_bytes(damage(Path("run", name).read_bytes()))
    status, _, errors = command("predict", "run", "table.csv.gz", "--out", "predicted.csv")
    assert (status, cause in errors) == (2, True)


@pytest.mark.parametrize(
    ("extra", "lost_after"),
    [
        ((), 0),
        pytest.param((), 1, marks=pytest.mark.extended),
        ((), 6),
        (("--set", "masking=true"), 5),
        ((*TINY_ENCODER, "--set", "masking=true"), 9),
    ],
)
@pytest.mark.slow
def test_resume_completes_a_stopped_run_to_the_same_model(command, table, wire, extra, lost_after):
    arguments = (*FAST, *extra, "--set", "checkpoint-seconds=0")
    whole = losing_a_site(wire, None)
    command(*arguments, "--out", "whole")
    losing_a_site(wire, lost_after)
    status, _, errors = command(*arguments)
    assert (status, "was lost" in errors, "--resume" in errors, Path("run").exists()) == (1, True, True, False)
    rest = losing_a_site(wire, None)
    assert command(*arguments, "--resume")[0] == 0
    assert hedgerow.load("run").model_id == hedgerow.load("whole").model_id
    assert len(rest) <= len(whole) - lost_after + (3 if extra else 2)  # masks take a round for the common key
    assert not Path("run.unfinished").exists()


def test_resume_refuses_other_data_or_settings_and_loses_nothing(command, table, wire):
    arguments = (*FAST, "--set", "checkpoint-seconds=0")
    losing_a_site(wire, 5)
    command(*arguments)
    losing_a_site(wire, None)
    assert "has an unfinished run" in command(*arguments)[2]
    assert "the key 'seed' was 0" in command(*arguments, "--resume", "--seed", "1")[2]
    original = Path("table.csv.gz").read_bytes()
    table.head(140).to_csv("table.csv.gz", index=False)
    assert "has changed" in command(*arguments, "--resume")[2]
    Path("table.csv.gz").write_bytes(original)
    assert command(*arguments, "--resume")[0] == 0


@pytest.mark.slow
def test_resume_refuses_other_sites(tmp_path, wire):
    sites, config = (
        site_configs(tmp_path, shares(patients(), 4)),
        {"target": "y", "out": str(tmp_path / "run"), **QUICK},
    )
    losing_a_site(wire, 4)
    with pytest.raises(RunFailed):
        embedded.run_as_deployed(sites, config)
    with pytest.raises(BadInput, match="the sites were 'a', 'b', 'c', 'd', and now are 'a', 'b'"):
        embedded.run_as_deployed(sites[:2], config | {"resume": True})


def test_fedavg_goes_on_without_a_lost_site_and_says_so(wire):
    def tap(message, context, answer):
        config = message.content.get("config", {})
        if context.node_id == 4 and config.get("server-round") == 2:
            return Message(Error(5, "node unavailable"), reply_to=message)
        return answer(message, context)

    wire(tap)
    metrics = embedded.train(shares(patients()), {"target": "y", "method": "tabfedsl", "rounds": 3, **QUICK}).metrics
    assert [len(entry["sites"]) for entry in metrics["fedavg"]] == [3, 2, 3]
    assert any("without site 'site-3'" in warning for warning in metrics["warnings"])


@pytest.mark.extended
def test_memory_stays_flat_over_repeated_runs():
    held = []
    embedded.train(shares(patients(90)), {"target": "y", **QUICK})
    tracemalloc.start()
    for _ in range(3):
        embedded.train(shares(patients(90)), {"target": "y", **QUICK})
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[0] < 200_000
