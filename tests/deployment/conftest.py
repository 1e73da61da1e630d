import pandas as pd
import pytest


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
