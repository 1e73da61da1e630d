"""What a power cut must not lose reaches the disk before the program goes on."""

import os

import pandas as pd
import pytest

from hedgerow.data.writing import write_csv
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.storage.files import write_atomically
from tests.support import QUICK, patients, shares, site_configs


@pytest.fixture
def on_disk(monkeypatch):
    """Whether a path would outlast a power cut: its content, and its name in each folder up to `root`."""
    sizes, names, fsync = {}, {}, os.fsync

    def note(descriptor):
        fsync(descriptor)
        found = os.fstat(descriptor)
        sizes[found.st_ino] = found.st_size
        if os.path.isdir(descriptor):  # noqa: PTH112
            names[found.st_ino] = {(entry.name, entry.inode()) for entry in os.scandir(descriptor)}

    def check(path, root):
        steps = [each for each in (path, *path.parents) if root in each.parents]
        named = all((each.name, each.stat().st_ino) in names.get(each.parent.stat().st_ino, ()) for each in steps)
        return named and sizes.get(path.stat().st_ino) == path.stat().st_size

    monkeypatch.setattr(os, "fsync", note)
    return check


def test_a_file_and_its_name_in_new_folders(tmp_path, on_disk):
    write_atomically(tmp_path / "a/b/file", b"content")
    write_csv(pd.DataFrame({"x": [1]}), tmp_path / "c/rows.csv")
    (tmp_path / "plain").write_text("content")
    assert [on_disk(tmp_path / name, tmp_path) for name in ("a/b/file", "c/rows.csv", "plain")] == [True, True, False]


def test_the_ledger_before_each_reply_leaves(tmp_path, on_disk, wire):
    sites, kept = site_configs(tmp_path, shares(patients(30), 1)), []

    def tap(message, context, answer):
        reply = answer(message, context)
        kept.append(on_disk(tmp_path / "a/work/ledger.txt", tmp_path / "a"))
        return reply

    wire(tap)
    run_as_deployed(sites, {"job": "describe", "use": "ward"})
    assert len(kept) > 3
    assert all(kept)


def test_a_run_folder_and_the_sites_files_when_new_and_when_replaced(tmp_path, on_disk):
    for overwrite in False, True:
        keys = {"target": "y", "method": "glm", "out": str(tmp_path / "run"), "overwrite": overwrite, **QUICK}
        train(shares(patients(60), 2), keys)
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert {"model.json", "ledger.txt"} <= {path.name for path in files}
        assert [path for path in files if not on_disk(path, tmp_path)] == []
