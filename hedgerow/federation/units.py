"""The systemd units that keep a federation or a site running, with no more rights than it needs."""

import pwd
import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import hedgerow
from hedgerow.formatting import argument
from hedgerow.storage.files import write_atomically

SERVICE_USER = "hedgerow"  # in place of root
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_GPU = Path("/dev/nvidiactl")
_FIRST_OPEN_PORT = 1024
# The colon before the command turns off the expansion of $VARIABLES. MemoryDenyWriteExecute is left out since ctypes
# makes callbacks, and ProcSubset since psutil reads /proc/stat.
_TEMPLATE = """\
[Unit]
Description=Hedgerow {role}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User={user}
{environment}ExecStart=:{python} -P -m hedgerow {role} start {folder}
Restart=always
RestartSec=10
KillMode=mixed
# A worker that runs out of memory fails its run, and must not stop the whole service.
OOMPolicy=continue

NoNewPrivileges=yes
LockPersonality=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
# A core dump would hold keys and rows.
LimitCORE=0
{own}

[Install]
WantedBy=multi-user.target
"""
_NO_DEVICES = ("PrivateDevices=yes", "ProtectClock=yes")  # each of them hides a GPU


def site_unit(folder: Path, work: Path, read: Iterable[Path]) -> str:
    """Give the unit of a site, which can write only in its own `folder` and in `work`, and must `read` some files."""
    written = [folder] if work.is_relative_to(folder) else [folder, work]
    needed = [*written, *read, Path(sys.executable), Path(hedgerow.__file__)]
    if any(path.resolve().is_relative_to(temporary) for path in needed for temporary in _TEMPORARY):
        own, written = [], [*written, *_TEMPORARY]  # a /tmp of its own would hide those files
    else:
        own = ["PrivateTmp=yes"]
    own += ["CapabilityBoundingSet=", "UMask=0027", "ProtectHome=read-only", "ProtectSystem=strict"]
    own += [f"ReadWritePaths={_quote_path(path)}" for path in written]
    return _unit("site", folder, own if _GPU.exists() else [*own, *_NO_DEVICES])


def federation_unit(folder: Path, port: int) -> str:
    """Give the unit of a coordinator that sites reach at this port.

    It writes a run folder wherever `--out` says, and tells the command of its progress through /tmp. So only the
    system's own folders are closed to it.
    """
    capabilities = "CAP_NET_BIND_SERVICE" if port < _FIRST_OPEN_PORT else ""
    own = [f"CapabilityBoundingSet={capabilities}", f"AmbientCapabilities={capabilities}", "ProtectSystem=full"]
    return _unit("federation", folder, [*own, f"ReadWritePaths={_quote_path(folder)}", *_NO_DEVICES])


def write_unit(role: str, folder: Path, unit: str) -> None:
    """Write a unit into its service's folder, as hedgerow-ROLE.service."""
    write_atomically(folder / f"hedgerow-{role}.service", unit.encode())


def advice_to_root(folder: Path) -> Iterator[str]:
    """Say what has yet to be done before the unit can start, if root owns the folder."""
    if folder.stat().st_uid == 0:
        yield (
            f"{folder} belongs to root, but its systemd unit runs as the user {SERVICE_USER}, since the service needs "
            "no special rights. Before you start the unit, make that user and hand the folder over:"
        )
        yield f"  useradd --system {SERVICE_USER}; chown -R {SERVICE_USER}: {argument(str(folder))}"


def user_name(number: int) -> str:
    """Name the user with this id. One that has no name, as in a container, goes by the number."""
    try:
        return pwd.getpwuid(number).pw_name
    except KeyError:
        return str(number)


def _unit(role: str, folder: Path, own: Iterable[str]) -> str:
    # After `pip install --user`, Python needs the same folder, which the user's shell may have chosen.
    user_base = f"Environment={_quote(f'PYTHONUSERBASE={site.getuserbase()}')}\n"
    return _TEMPLATE.format(
        role=role,
        user=_owner(folder).replace("%", "%%"),
        environment=user_base if site.getusersitepackages() in sys.path else "",
        python=_quote(sys.executable),
        folder=_quote(str(folder)),
        own="\n".join(own),
    )


def _owner(folder: Path) -> str:
    number = folder.stat().st_uid
    return user_name(number) if number else SERVICE_USER


def _quote(word: str) -> str:
    """One word of a command line, by the rules of systemd.syntax(7) and systemd.unit(5)."""
    escaped = "".join(f"\\x{ord(letter):02x}" if letter in '"\\' or letter < " " else letter for letter in word)
    return '"' + escaped.replace("%", "%%") + '"'


def _quote_path(path: Path) -> str:
    """A list of paths has no escape for a control character, so one becomes a `?` that the reader must mend."""
    plain = "".join("?" if letter < " " else letter for letter in str(path))
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
