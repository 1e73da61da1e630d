import os
from pathlib import Path

import pytest

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime's
STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))

os.fsync = lambda descriptor: None  # waiting for the disk would take a third of many a test's time

SHARED_DATA = Path(os.environ.get("HEDGEROW_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

collect_ignore = ["startup"]  # or the search for docstring examples would run it


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public datasets, which the repository does not carry."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"no datasets in {SHARED_DATA}: set HEDGEROW_DATA")
    return SHARED_DATA


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup` one worker takes a group, so one Ray runs at a time and a federation starts once."""
    for item in items:
        if item.get_closest_marker("flower"):
            item.add_marker(pytest.mark.xdist_group("ray"))
        elif item.get_closest_marker("deployment"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("HEDGEROW_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip here: {report.longrepr}"
    return report


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `hedgerow` in this process, in a scratch folder. Returns its status, output and errors."""
    from hedgerow.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["hedgerow", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def install_family(monkeypatch, tmp_path):
    """`install_family(name, cls)` declares a module's class by an entry point, as installing its package would."""
    from hedgerow.settings.families import family_named

    def install(name, cls):
        record = tmp_path / "packages" / f"{cls.__name__}-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: {cls.__name__}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[hedgerow.families]\n{name} = {cls.__module__}:{cls.__name__}\n")
        monkeypatch.syspath_prepend(record.parent)

    yield install
    family_named.cache_clear()


@pytest.fixture
def wire(monkeypatch):
    """Stand between the embedded server and its sites: `wire(tap)` has `tap(message, context, answer)` reply."""
    from hedgerow import client_app

    app = client_app.app
    return lambda tap: monkeypatch.setattr(client_app, "app", lambda message, context: tap(message, context, app))


@pytest.fixture(scope="session")
def postgresql():
    """A PostgreSQL server of the tests' own, on a Unix socket."""
    from tests.postgresql import running_server

    with running_server() as server:
        yield server
