"""Hedgerow deletes and replaces only its own files, lets one run into a folder, and names what it cannot write."""

import errno
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import hedgerow
from hedgerow.coordinator.events import Events
from hedgerow.engines import embedded, launcher
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.replay import Journal
from hedgerow.node.checkpoints import DiskStore
from hedgerow.run_folder import claims, replacing
from tests.support import patients, shares

KEYS = {"target": "y", "method": "glm", "folds": 0}
TRAIN = ("train", "north.csv", "south.csv", "--target", "y", "--method", "glm", "--folds", "0", "--out", "run")
ADAPTATION = ("adaptation.json", "adaptation.safetensors")
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0.zip"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two sites' files, and the run folder that they gave. Only the north has unlabelled rows."""
    folder = tmp_path_factory.mktemp("trained")
    north, south = shares(patients(80), 2)
    north.assign(y=north.y.mask(north.index < 10)).to_csv(folder / "north.csv", index=False)
    south.to_csv(folder / "south.csv", index=False)
    return folder, embedded.train(sorted(folder.glob("*.csv")), KEYS | {"out": str(folder / "run")})


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    shutil.copytree(trained[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return trained[1]


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def plant(*files):
    for path in map(Path, files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"format": 1, "whose": "mine"}')
    return {name: Path(name).stat().st_ino for name in files}


def untouched(planted):
    return all(
        Path(name).stat().st_ino == inode and "mine" in Path(name).read_text() for name, inode in planted.items()
    )


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "name",
    [
        *("mine/model.json", "mine/model.safetensors", "mine/sites/raw.csv", "mine.sites", "mine.unfinished"),
        *(f"mine.unfinished/{name}" for name in ("notes.txt", "progress", "sites/north/labels.csv", "checkpoints/a")),
    ],
)
def test_a_strangers_folder_is_refused(command, run, name):
    plant(name)
    before = everything()
    status, _, errors = command(*TRAIN, "--out", "mine", "--overwrite")
    assert (status, name.partition("/")[0] in errors) == (2, True)
    assert everything() == before


def test_overwrite_replaces_the_last_run_and_leaves_a_users_files_where_they_are(command, run):
    mine = plant("run/notes.txt", "run.sites/raw.csv", "run.sites/north/notes.txt", "run.sites/east/labels.csv")
    shutil.copytree("run.sites/north", "run.sites/north-copy")
    Path("run/data").symlink_to("..")
    assert command("train", "north.csv", *TRAIN[3:], "--sites", "2", "--overwrite")[0] == 0
    assert untouched(mine)
    assert hedgerow.load("run").model_id != run.model.model_id
    assert names("run.sites") == ["east", "north", "north-copy", "raw.csv", "site-1", "site-2"]
    assert names("run.sites/north-copy") == [*ADAPTATION, "labels.csv", "ledger.txt", "notes.txt"]
    assert names("run.sites/north") == ["notes.txt"]
    assert names(".") == ["north.csv", "run", "run.sites", "south.csv"]


@pytest.mark.parametrize("name", ["run/report.html", "run/metrics.json", "run/settings.json", "run/model.json"])
def test_save_refuses_a_users_file_under_one_of_its_own_names(run, name):
    mine = plant(name)
    with pytest.raises(BadInput, match="run"):
        run.save("run", overwrite=True)
    assert untouched(mine)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "run.sites/north/labels.csv",
        pytest.param("run.sites/north/adaptation.json", marks=pytest.mark.extended),
        "run.sites/north",
    ],
)
def test_a_link_in_the_way_is_not_followed_and_the_run_can_be_resumed(command, run, name):
    Path(name).symlink_to(Path(name).rename("elsewhere").absolute())
    before = everything()
    status, _, errors = command(*TRAIN, "--overwrite")
    assert (status, name in errors, "--resume" in errors) == (1, True, True)
    assert before.items() <= everything().items()
    Path(name).unlink()
    assert command(*TRAIN, "--resume")[0] == 0


def test_a_linked_run_folder_is_replaced_in_place_and_a_linked_unfinished_one_is_refused(command, run):
    Path("latest").symlink_to("run")
    run.save("latest", overwrite=True)
    assert Path("latest").is_symlink()
    Path("empty").mkdir()
    Path("run.unfinished").symlink_to("empty")
    assert command(*TRAIN, "--overwrite")[0] == 2


@pytest.mark.slow
def test_a_users_files_outlast_an_unfinished_run(command, run):
    Path("run.sites/north").rename("kept")
    plant("run.sites/north")
    assert command(*TRAIN, "--overwrite", "--set", "checkpoint-seconds=0")[0] == 1
    Path("run.sites/north").unlink()
    checkpoint = next(Path("run.unfinished/checkpoints").iterdir())
    mine = plant("run.unfinished/notes.txt", "run.unfinished/sites/north/notes.txt", f"{checkpoint}/notes.txt")
    assert command(*TRAIN, "--resume")[0] == 0
    assert untouched(mine)
    assert {str(path) for path in Path("run.unfinished").rglob("*") if path.is_file()} == set(mine)


def test_the_first_releases_folders_are_its_own(command, run):
    shutil.unpack_archive(RELEASED)
    run.save("rvfl", overwrite=True)
    assert hedgerow.load("rvfl").model_id == run.model.model_id
    assert command(*TRAIN, "--out", "stopped-rvfl", "--overwrite")[0] == 0
    assert not Path("stopped-rvfl.unfinished").exists()


def test_a_site_prunes_only_its_own_checkpoints(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    root = tmp_path / "b/work/checkpoints"
    done, going = next(root.glob("*/finished")).parent, next(root.glob("*/keys")).parent
    inside = [next(folder.glob("*/")) / "notes.txt" for folder in (done, going)]
    mine = plant(*inside, going / "copies/index-0", root / "mine/finished", root / "mine/keys")
    store = DiskStore(going)
    store.keep(Journal(), SimpleNamespace(stamp="0123456789ab-2", after="", durable="", index=0), checkpoint=True)
    store.forget_earlier_keys()
    store.finish()
    assert untouched(mine)
    left = {path for folder in (done, going) for path in folder.rglob("*") if path.is_file()}
    assert left - set(mine) == {going / "0123456789ab-2/index-0", going / "finished"}


def test_of_two_runs_into_one_folder_the_second_is_refused(command, run, wire):
    config, refusals = KEYS | {"out": str(Path("run").absolute()), "overwrite": True}, []
    others = [
        lambda: embedded.train([patients(40)], config),
        lambda: launcher.submit(None, ["north"], config),
        lambda: run.save("./run/../run", overwrite=True),
    ]

    def tap(message, context, answer):
        while others:
            with pytest.raises(BadInput, match="Another run is writing") as refusal:
                others.pop()()
            refusals.append(refusal)
        return answer(message, context)

    wire(tap)
    assert command(*TRAIN, "--overwrite")[0] == 0
    assert len(refusals) == 3


def test_a_folder_is_held_until_its_writer_is_killed(run, monkeypatch):
    monkeypatch.setattr(claims, "LEAVING_SECONDS", 0)
    hold = (
        "import pathlib; from hedgerow.storage.locks import locked\n"
        "with locked(pathlib.Path('.run.hedgerow-writer')): input('held\\n')"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"held\n"
        with pytest.raises(BadInput, match="Another run"):
            run.save("run", overwrite=True)
        writer.kill()
        writer.wait()
    run.save("run", overwrite=True)
    assert not list(Path().glob(".*"))


def test_a_simulation_stops_once_its_launcher_is_gone(tmp_path, monkeypatch):
    events = Events(tmp_path / "events.jsonl")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher, monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: launcher.pid)
        events.end_with_this_process()
        patch.undo()
        events.progress("Round 1")
    with pytest.raises(RunFailed, match="has ended"):
        events.progress("Round 2")


def test_a_federation_stops_an_orphaned_run_and_waits_until_it_has_left(run, monkeypatch):
    def submitted(link, config):
        with claims.occupied(Path("new"), 0):
            return "submitted"

    monkeypatch.setattr(launcher, "_run", submitted)
    with ExitStack() as orphan:
        orphan.enter_context(claims.occupied(Path("new")))
        link = SimpleNamespace(online=set, stop_runs=lambda *_: threading.Timer(0.2, orphan.close).start())
        assert launcher.submit(link, [], KEYS | {"out": "new"}) == "submitted"


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_failed_write_names_its_path(command, run, monkeypatch):
    assert "north.csv/run" in command(*TRAIN, "--out", "north.csv/run")[2]
    assert "north.csv/new.csv" in command("predict", "run", "south.csv", "--out", "north.csv/new.csv")[2]
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "run.unfinished/progress" in command(*TRAIN, "--overwrite")[2]
    assert "hub/ca.key" in command("federation", "create", "hub", "--address", "127.0.0.1")[2]
    with pytest.raises(OSError, match="No space left on device: 'saved'"):
        run.save("saved")


@pytest.mark.parametrize("moves", [3, 13])
def test_a_replacement_that_fails_half_way_is_undone(run, monkeypatch, moves):
    before, steps = everything(), iter([replacing._move] * moves + [full_disk])
    monkeypatch.setattr(replacing, "_move", lambda *paths: next(steps)(*paths))
    with pytest.raises(OSError, match="'run'"):
        run.save("run", overwrite=True)
    assert everything() == before


def test_the_sites_files_of_a_run_that_was_moved_away_are_set_aside(command, run, caplog):
    adapted = hedgerow.load("run", "north").model_id
    Path("run").rename("first")
    assert command(*TRAIN, "--ignore", "age")[0] == 0
    assert "run.sites-1" in caplog.text
    Path("run.sites-1").rename("first.sites")
    assert hedgerow.load("first", "north").model_id == adapted != hedgerow.load("run", "north").model_id


@pytest.mark.slow
def test_overwriting_a_run_that_took_anothers_place_keeps_that_ones_sites_files(command, run):
    adapted = hedgerow.load("run", "north").model_id
    assert command(*TRAIN[:-1], "other", "--ignore", "age")[0] == 0
    Path("run").rename("first")
    Path("other").rename("run")
    assert command(*TRAIN, "--overwrite")[0] == 0
    Path("run.sites-1").rename("first.sites")
    assert hedgerow.load("first", "north").model_id == adapted


def test_the_sites_files_never_go_into_another_run_folder(command, run):
    Path("run").rename("next.sites")
    status, _, errors = command(*TRAIN[:-1], "next")
    assert (status, "next.sites, which is a run folder" in errors) == (2, True)
