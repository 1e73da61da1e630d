"""On Windows, whatever is made in a folder of mode 700 stays its owner's alone, even once it is moved out."""

import os

import pytest

from hedgerow.run_folder.replacing import drafted
from hedgerow.storage.files import write_atomically


@pytest.fixture
def closed_folders(monkeypatch):
    closed, mkdir = [], os.mkdir

    def recording(path, mode=0o777, **options):
        if mode != 0o777:
            closed.append(path)
        mkdir(path, mode, **options)

    monkeypatch.setattr(os, "mkdir", recording)
    return closed


def test_only_a_private_file_is_drafted_in_a_closed_folder(tmp_path, closed_folders):
    with drafted(tmp_path / "run") as draft:
        write_atomically(draft.run / "report.html", b"")
    assert (closed_folders, [path.name for path in tmp_path.rglob("*")]) == ([], ["run", "report.html"])
    write_atomically(tmp_path / "key", b"", private=True)
    assert (len(closed_folders), (tmp_path / "key").stat().st_mode & 0o777) == (1, 0o600)
