"""The lock on a run folder. tests/cli/test_folders.py has what it means for commands."""

import errno
import fcntl

import pytest

from hedgerow.storage.locks import Locked, locked


def test_a_lock_has_one_holder_and_leaves_no_file(tmp_path):
    for _ in range(2):
        with locked(tmp_path / "lock"), pytest.raises(Locked), locked(tmp_path / "lock"):
            pass
        assert not list(tmp_path.iterdir())


def test_a_users_file_of_that_name_stays_as_it_is(tmp_path):
    (tmp_path / "lock").write_text("mine")
    with locked(tmp_path / "lock"):
        pass
    assert (tmp_path / "lock").read_text() == "mine"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP])
def test_a_file_system_without_locks_does_not_stop_a_run(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locked(tmp_path / "lock"):
        (tmp_path / "result").touch()
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
