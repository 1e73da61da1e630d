"""Faults with data that people have reported against other federated and tabular tools, tried on every method."""

import numpy as np
import pandas as pd
import pytest

from hedgerow import BadInput, load
from hedgerow.engines.embedded import train
from tests.support import QUICK, patients, shares

SMALL = {"rvfl": {"features": 32}, "smudc": {"steps": 60}, "tabfedsl": {"rounds": 1, "local-epochs": 1, "width": 16}}
every_method = pytest.mark.parametrize(
    "method", ["rvfl", *(pytest.param(method, marks=pytest.mark.slow) for method in ("smudc", "tabfedsl"))]
)


def run(frames, method, **config):
    return train(frames, QUICK | {"method": method, "target": "y"} | SMALL[method] | config)


def accuracy(model, classes=2):
    unseen = patients(seed=9, classes=classes)
    return (model.predict(unseen) == unseen["y"]).mean()


@every_method
def test_sites_with_other_categories_and_column_orders_give_the_model_of_aligned_files(method):
    aligned = [rows for _, rows in patients().groupby("ward")]
    first, second, third = aligned
    unaligned = [first[["y", "ward", "age", "dose"]], second.rename(columns=str.upper), third]
    model = run(unaligned, method).model
    assert model.schema.categorical[0].levels == ("east", "north", "south")
    assert model.model_id == run(aligned, method).model.model_id


@every_method
def test_sites_that_hold_one_class_each_give_a_model_of_all(method):
    model = run([rows for _, rows in patients(classes=3).groupby("y")], method).model
    assert model.classes["y"].tolist() == ["grade 0", "grade 1", "grade 2"]
    assert accuracy(model, 3) > 0.65


@pytest.mark.slow
@every_method
@pytest.mark.parametrize(
    "targets",
    [
        pytest.param(["y"], marks=pytest.mark.extended),
        pytest.param(["grade"], marks=pytest.mark.extended),
        ["y", "grade"],
    ],
)
def test_the_run_folder_alone_predicts_from_a_raw_file(tmp_path, method, targets):
    def raw(seed):
        rows = patients(seed=seed).assign(grade=patients(seed=seed, classes=3)["y"])
        return rows.assign(age=rows["age"].mask(rows.index % 9 == 0, -1))

    others = [name for name in ("y", "grade") if name not in targets]
    run(shares(raw(0)), method, target=targets, ignore=others, missing="age=-1").save(tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / "elsewhere")
    raw(1).drop(columns=["y", "grade"]).to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    predicted = load(tmp_path / "elsewhere").predict_table(tmp_path / "new.csv")
    assert not predicted["input_warning"].str.contains("age").any()
    for target in targets:
        assert (predicted[f"{target}_predicted"] == raw(1)[target]).mean() > 0.65


@every_method
def test_a_site_without_labels_takes_part_and_has_no_scores(method):
    first, second, third = shares(patients())
    result = run({"a": first, "b": second, "c": third.assign(y=None)}, method, folds=2)
    assert result.model.schema.rows == 240
    assert result.metrics["site_scores"]["a"]["scores"]["y"]["accuracy"] > 0.6
    assert result.metrics["site_scores"]["c"] is None
    assert (result.labels["c"]["y_predicted"] == third["y"].to_numpy()).mean() > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("split", [pytest.param("label-skew", marks=pytest.mark.extended), "dirichlet"])
def test_a_skewed_split_that_runs_out_of_a_class_is_valid_or_refused(split):
    rows = patients(40).assign(y=["rare"] * 9 + ["usual"] * 31)
    result = run([rows], "rvfl", rounds=3, sites=12, split=split, dirichlet_alpha=0.01)
    assert sorted(np.concatenate([table.positions for table in result.tables.values()])) == list(range(40))
    assert min(map(len, result.tables.values())) >= 1
    with pytest.raises(BadInput, match="41"):
        run([rows], "rvfl", sites=41, split=split)


@every_method
def test_a_site_of_one_row_and_a_last_batch_of_one_row_are_learned_from(method):
    rows = patients(69)
    frames = [rows[:1], rows[1:4], rows[4:]]
    batches = {"batch-size": 32} if method == "tabfedsl" else {}
    before = run(frames, method, **batches).model.predict_proba(rows)
    for site in (0, 2):
        last = frames[site][-1:].assign(y=lambda row: row["y"].map({"yes": "no", "no": "yes"}))
        changed = [pd.concat([frame[:-1], last]) if frame is frames[site] else frame for frame in frames]
        assert np.abs(run(changed, method, **batches).model.predict_proba(rows) - before).max() > 1e-4
