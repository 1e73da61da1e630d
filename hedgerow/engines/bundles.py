"""The app that a coordinator sends with a run, which Flower calls a bundle."""

import shutil
import zipfile
from io import BytesIO
from pathlib import Path

import tomli_w
from flwr.app import UserConfig

import hedgerow
from hedgerow.engines import flower_private
from hedgerow.settings import all_keys
from hedgerow.storage.files import write_atomically, writing

PACKAGE = Path(hedgerow.__file__).parent
_COMPONENTS = {"serverapp": "hedgerow.engines.quick_server:app", "clientapp": "hedgerow.client_app:app"}


def stage_app(folder: Path) -> Path:
    """Make a Flower app in a new folder, since an installed package has no `pyproject.toml`."""
    with writing(folder):
        shutil.copytree(PACKAGE, folder / "hedgerow", ignore=shutil.ignore_patterns("__pycache__"))
    app = {"publisher": "hedgerow", "components": _COMPONENTS, "config": dict.fromkeys(all_keys(), "")}
    project = {"name": "hedgerow", "version": hedgerow.__version__}
    write_atomically(
        folder / "pyproject.toml", tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()
    )
    return folder


def installed_source() -> dict[str, bytes]:
    """Read the installed Hedgerow's modules, by their names in a bundle."""
    return {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in PACKAGE.rglob("*.py")}


def defaults_if_same(bundle: bytes, source: dict[str, bytes]) -> UserConfig | None:
    """Give a bundle's default run config, if all its code is this source. Nothing of it is written or imported."""
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            modules = {entry.filename: entry for entry in archive.infolist() if entry.filename.endswith(".py")}
            if modules.keys() != source.keys() or any(
                entry.file_size != len(source[name]) or archive.read(entry) != source[name]
                for name, entry in modules.items()
            ):
                return None
        app = flower_private.get_fab_config(bundle)["tool"]["flwr"]["app"]
    except (zipfile.BadZipFile, KeyError, ValueError):
        return None
    defaults = app.get("config", {})
    flat = not any(isinstance(value, dict) for value in defaults.values())
    return defaults if flat and app["components"].get("clientapp") == _COMPONENTS["clientapp"] else None
