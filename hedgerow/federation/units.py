"""systemd units that keep a coordinator or a site running."""

import getpass
import sys
from pathlib import Path

from hedgerow.storage.files import write_atomically

_TEMPLATE = """\
[Unit]
Description=Hedgerow {role}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User={user}
ExecStart=:{command}
Restart=always
RestartSec=30
KillMode=mixed
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def write_unit(role: str, folder: Path) -> None:
    """Write hedgerow-ROLE.service, which runs `hedgerow ROLE start FOLDER` as the present user."""
    # The colon before the command in the template turns off the expansion of $VARIABLES.
    command = f"{_quote(sys.executable)} -P -m hedgerow {role} start {_quote(str(folder))}"
    text = _TEMPLATE.format(role=role, user=getpass.getuser().replace("%", "%%"), command=command)
    write_atomically(folder / f"hedgerow-{role}.service", text.encode())


def _quote(word: str) -> str:
    """One word of a command line, by the rules of systemd.syntax(7) and systemd.unit(5)."""
    escaped = "".join(f"\\x{ord(letter):02x}" if letter in '"\\' or letter < " " else letter for letter in word)
    return '"' + escaped.replace("%", "%%") + '"'
