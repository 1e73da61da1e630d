import pandas as pd
import pytest

from hedgerow.engines.services import environment_with


@pytest.fixture(scope="module")
def hospitals(shared_data, tmp_path_factory):
    """Three heart-disease files by site name, with every fourth label taken out."""
    folder, files = tmp_path_factory.mktemp("hospitals"), {}
    for name in ("cleveland", "hungarian", "va"):
        table = pd.read_csv(shared_data / f"heart-{name}.csv.gz")
        table["disease"] = (table.pop("num") > 0).map({True: "yes", False: "no"}).mask(table.index % 4 == 0)
        files[name] = folder / f"{name}.csv"
        table.to_csv(files[name], index=False)
    return files


@pytest.fixture(scope="session", autouse=True)
def slow_disks_file(tmp_path_factory):
    """Every service is told of this file, which tests/startup looks for."""
    path = tmp_path_factory.mktemp("disks") / "slow"
    with environment_with({"SLOW_DISKS": str(path)}):
        yield path


@pytest.fixture
def slow_disks(slow_disks_file):
    """For a test that breaks something in the middle of a run."""
    slow_disks_file.touch()
    yield
    slow_disks_file.unlink()
