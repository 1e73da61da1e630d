"""The folder of a federation or of a site: private, run by one process at a time, and kept running by systemd."""

import fcntl
import getpass
import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hedgerow.errors import BadInput
from hedgerow.storage.files import write_atomically

_TEMPLATE = """\
[Unit]
Description=Hedgerow {role}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User={user}
{environment}ExecStart=:{command}
Restart=always
RestartSec=10
KillMode=mixed
# A worker that runs out of memory fails its run, and must not stop the whole service.
OOMPolicy=continue
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def make_private_folder(folder: Path) -> None:
    """Make a folder for keys, refusing one whose contents could be overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} already exists and is not empty. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


def is_running(folder: Path) -> bool:
    """Whether a process holds the folder."""
    with suppress(BadInput), running_alone(folder):
        return False
    return True


@contextmanager
def running_alone(folder: Path) -> Iterator[None]:
    """Hold the folder, so that a second start is refused. The lock ends with the process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{folder} is already running. Stop it first.") from None
        yield
    finally:
        os.close(descriptor)


def write_unit(role: str, folder: Path) -> None:
    """Write hedgerow-ROLE.service, which runs `hedgerow ROLE start FOLDER` as the present user."""
    # The colon before the command in the template turns off the expansion of $VARIABLES.
    command = f"{_quote(sys.executable)} -P -m hedgerow {role} start {_quote(str(folder))}"
    # After `pip install --user`, Python needs the same folder, which the user's shell may have chosen.
    user_base = f"Environment={_quote(f'PYTHONUSERBASE={site.getuserbase()}')}\n"
    environment = user_base if site.getusersitepackages() in sys.path else ""
    user = getpass.getuser().replace("%", "%%")
    text = _TEMPLATE.format(role=role, user=user, environment=environment, command=command)
    write_atomically(folder / f"hedgerow-{role}.service", text.encode())


def _quote(word: str) -> str:
    """One word of a command line, by the rules of systemd.syntax(7) and systemd.unit(5)."""
    escaped = "".join(f"\\x{ord(letter):02x}" if letter in '"\\' or letter < " " else letter for letter in word)
    return '"' + escaped.replace("%", "%%") + '"'
