"""`--site-column`: one file whose rows say which site they belong to."""

import json

import numpy as np
import pandas as pd
import pytest

from hedgerow import client_app, server_app
from hedgerow.data import splits
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.engines.grid import EmbeddedGrid, scalar_config
from hedgerow.errors import BadInput
from hedgerow.node.simulated import SIMULATIONS
from hedgerow.settings import Settings
from tests.support import QUICK, patients, site_configs

KEYS = QUICK | {"target": "y", "method": "glm"}
SPLIT = KEYS | {"site-column": "centre"}


def centres(rows=90):
    return patients(rows).assign(centre=np.resize(["010", "9", ""], rows))


@pytest.mark.parametrize("step", [1, -1])
def test_spellings_of_one_value_are_one_site_in_any_order_of_rows(step):
    cells = ["Leeds", " leeds", "Leeds", "1.0", "1", None, "10", "2", "NA", "no centre"]
    sites = splits.split_by_column(pd.DataFrame({"Centre": cells[::step]}), Settings(site_column="centre"))
    places = np.arange(len(cells))[::step]
    assert [(name, sorted(places[rows])) for name, rows in sites.items()] == [
        *[("1", [3, 4]), ("2", [7]), ("10", [6]), ("Leeds", [0, 1, 2])],
        *[("no centre", [9]), ("(no centre)", [5, 8])],
    ]


@pytest.mark.slow
def test_the_run_equals_that_of_a_file_for_each_site_and_labels_stay_as_typed(tmp_path):
    frame = centres().astype(str)
    frame.loc[:11, ["y", "age"]] = "", "050"
    frame.to_csv(tmp_path / "all.csv", index=False)
    run = train([tmp_path / "all.csv"], SPLIT | {"out": str(tmp_path / "run")})
    parts = {name or "no centre": frame[frame.centre == name].drop(columns="centre") for name in ("9", "010", "")}
    assert [site["name"] for site in run.metrics["sites"]] == list(parts)
    assert run.model.model_id == train(parts, KEYS).model.model_id
    assert not any("copies" in warning for warning in run.metrics["warnings"])
    labels = pd.read_csv(tmp_path / "run.sites/010/labels.csv", dtype=str)
    assert labels[["centre", "age", "source_row"]].to_numpy().tolist() == [
        ["010", "050", f"{n}"] for n in (1, 4, 7, 10)
    ]
    assert len(run.model.predict(patients(5))) == 5


def test_check_compares_the_sites_even_of_a_column_named_as_an_identifier():
    frame = centres().rename(columns={"centre": "id"})
    frame.loc[frame["id"] == "9", "age"] += 1000
    warnings = run_job([frame], KEYS | {"site-column": "id", "job": "check"}).metrics["warnings"]
    assert any("'age'" in warning and "higher at site '9'" in warning for warning in warnings)


@pytest.mark.slow
def test_evaluate_splits_one_file_that_has_the_column(tmp_path, command):
    train([centres()], SPLIT).save(run := tmp_path / "run")
    centres().to_csv(named := tmp_path / "named.csv", index=False)
    patients(30).to_csv(plain := tmp_path / "plain.csv", index=False)

    def rows_by_site(*arguments):
        scores = json.loads(command("evaluate", run, *arguments)[1])["site_scores"]
        return {name: site["scores"]["y"]["rows"] for name, site in scores.items()}

    assert rows_by_site(named) == {"9": 30, "010": 30, "no centre": 30}
    assert rows_by_site(plain) == {"plain": 30}
    assert rows_by_site(named, plain) == {"named": 90, "plain": 30}
    assert rows_by_site(named, "--set", "site-column=") == {"named": 90}


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        (2, {}, "splits one file, but 2 were given"),
        (1, {"sites": 3}, "--site-column and --sites"),
        (1, {"site-column": "center"}, "no column 'center', which --site-column names. Did you mean 'centre'"),
        (1, {"site-column": "Y"}, "both the --site-column and a target"),
        (1, {"site-column": "dose"}, "gives 90 sites, and a simulation takes at most 50"),
        (1, {"missing": "9/age=0"}, "'9/age' hold at one site"),
    ],
)
def test_refusals(files, keys, message, monkeypatch):
    monkeypatch.setattr(splits, "MOST_SIMULATED_SITES", 50)
    with pytest.raises(BadInput, match=message):
        train([centres()] * files, SPLIT | keys)


def test_real_sites_refuse_it(tmp_path, command):
    with pytest.raises(BadInput, match=r"refuses the keys .*site-column"):
        run_as_deployed(site_configs(tmp_path, [centres()]), SPLIT)
    status, _, errors = command("check", "--target", "y", "--site-column", "centre", "--federation", tmp_path)
    assert status == 2
    assert "--federation has real ones" in errors


@pytest.mark.parametrize("nodes", [1, 4])
def test_a_wrong_number_of_nodes_is_told_the_right_one(nodes, tmp_path, request):
    request.addfinalizer(SIMULATIONS.clear)
    centres().to_csv(tmp_path / "all.csv", index=False)
    config = scalar_config(SPLIT | {"files": str(tmp_path / "all.csv"), "job": "check"})
    grid = EmbeddedGrid(client_app.app, [{"partition-id": place} for place in range(nodes)], config)
    with grid, pytest.raises(BadInput, match=f"3 sites, but {nodes} nodes .*num-supernodes=3"):
        server_app.app(grid, grid.server_context)


@pytest.mark.slow
def test_many_sites_are_left_out_in_groups_by_models_that_never_saw_their_labels(tmp_path):
    frame = patients(320).assign(centre=np.arange(320) % 32)
    keys = SPLIT | {"leave-site-out": True, "baselines": False}
    metrics = train([frame], keys | {"out": str(tmp_path / "run")}).metrics
    assert (metrics["validation"]["fits"], metrics["validation"]["rows"]) == (10, 320)
    assert "left out in 10 groups" in (tmp_path / "run/report.html").read_text()
