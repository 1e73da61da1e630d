"""What Flower's engines need of this machine, and where pip has put Flower's commands."""

import os
import shutil
import sys
import sysconfig
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from hedgerow.errors import BadInput

_COMMAND = "flower-superlink"


def require_ray() -> None:
    """Refuse `--engine flower` where it cannot run."""
    way_out = "Leave out --engine flower: the default engine runs the same job in this process."
    if sys.platform == "win32":
        raise BadInput(f"--engine flower does not run on Windows, except under WSL. {way_out}")
    if find_spec("ray") is None:
        raise BadInput(
            f"--engine flower needs Ray, which is not installed. {way_out} "
            "Or run `pip install 'flwr[simulation]'`, if Ray has a build for this Python."
        )


def require_services() -> None:
    """Refuse a deployment's commands where they cannot run."""
    if sys.platform == "win32":
        raise BadInput("A federation and its sites do not run on Windows. Use Linux.")


def search_path() -> str:
    """Make a PATH that finds the commands of the Flower that this Python imports, through which they start one another.

    After `pip install --user` they are neither beside Python nor, under systemd, on the PATH.
    """
    flower = distribution("flwr")
    recorded = [Path(str(file.locate())).resolve() for file in flower.files or () if file.name == _COMMAND]
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders: list[Path | str] = [
        *(command.parent for command in recorded if command.exists()),
        Path(str(flower.locate_file("bin"))),  # `pip install --target` records a place that it does not use
        Path(sys.executable).parent,
        *os.get_exec_path(),
        *(sysconfig.get_path("scripts", scheme) for scheme in schemes),
    ]
    # A user who was reached through `su` may have root's folders on the PATH, and `is_dir` would fail on those.
    path = os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if os.access(folder, os.X_OK)))
    if shutil.which(_COMMAND, path=path) is None:
        raise BadInput(f"Flower's command {_COMMAND} is not in {path}. Add its folder to PATH, or reinstall flwr.")
    return path
