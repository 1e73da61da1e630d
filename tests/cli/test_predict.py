import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hedgerow import BadInput, load
from hedgerow.engines.embedded import run_as_deployed, train
from tests.support import QUICK, patients, shares, site_configs

SMALL = QUICK | {"features": 16}
ADDED = ["y_predicted", "y_confidence", "y_probability", "input_warning"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    both = patients(classes=3).assign(Ill=patients()["y"].map({"no": "00", "yes": "01"}))
    runs = {
        "binary": (patients(), {"target": "y", "threshold": 0.3, "missing": "age=999", "columns": "dose,age,ward,y"}),
        "multi-class": (patients(classes=3), {"target": "y"}),
        "multi-target": (both, {"target": ["y", "Ill"]}),
    }
    for name, (frame, config) in runs.items():
        train(shares(frame), SMALL | config).save(folder / name)
    return folder


@pytest.fixture
def predict(command, models):
    def run(content, *options, model="binary"):
        Path("new.csv").write_text(content if isinstance(content, str) else content.to_csv(index=False), "utf-8")
        status, output, errors = command("predict", models / model, "new.csv", "--out", "out.csv", *options)
        return pd.read_csv("out.csv", dtype=str, keep_default_na=False) if status == 0 else status, output + errors

    return run


def test_rows_come_back_as_typed_with_the_models_id(predict, models):
    typed = [
        ["id", "WARD", "dose", "seen", "age", "note"],
        ["007", "North", "1.50", "01/02/2024", "040", 'said "fine", twice\nand left'],
        ["12345678901234567890", "east", "-2e0", "03/04/2024", "61", "NA"],
    ]
    with Path("typed.csv").open("w", newline="") as file:
        csv.writer(file).writerows(typed)
    result, said = predict(Path("typed.csv").read_text())
    assert list(result) == typed[0] + ADDED
    assert result[typed[0]].to_numpy().tolist() == typed[1:]
    assert result["y_predicted"].tolist() == ["yes", "no"]
    assert load(models / "binary").model_id in said
    assert "Warning" not in said


@pytest.mark.parametrize(("options", "threshold"), [((), 0.3), (("--threshold", 0.9), 0.9)])
def test_the_threshold_decides_and_confidence_is_the_chosen_class(predict, options, threshold):
    result, _ = predict(patients(seed=1), *options)
    positive = result["y_probability"].astype(float)
    assert positive.between(0.3, 0.9).any()
    assert (result["y_predicted"] == "yes").tolist() == (positive >= threshold).tolist()
    np.testing.assert_allclose(
        result["y_confidence"].astype(float), positive.where(positive >= threshold, 1 - positive)
    )


def test_several_targets_and_every_class(predict):
    result, _ = predict(patients(seed=1).drop(columns="y"), "--all-classes", model="multi-target")
    grades = result.filter(like="y_probability_").astype(float)
    assert "y_probability" not in result
    np.testing.assert_allclose(grades.sum(axis=1), 1, atol=1e-6)
    assert grades.idxmax(axis=1).tolist() == ("y_probability_" + result["y_predicted"]).tolist()
    assert set(result["Ill_predicted"]) == {"00", "01"}
    assert result["Ill_probability"].tolist() == result["Ill_probability_01"].tolist()


def test_strange_rows_are_counted_and_flagged(predict):
    result, said = predict("dose,age,ward\n0,50,north\n0,50,west\n40,500,west\n0,999,east\n0,2,east\n0,95,east\n")
    assert result["input_warning"].tolist() == [
        "",
        "unseen category: ward",
        "out of range: age; out of range: dose; unseen category: ward",
        "missing: age",
        "out of range: age",
        "",
    ]
    assert "2 of 6 rows hold a category that the model does not know" in said
    assert "2 in 'age', 1 in 'dose'" in said
    assert "4 are flagged" in said


def test_missing_cells_are_flagged_only_when_their_share_jumps():
    def with_gaps(every):
        return patients().assign(age=lambda rows: rows["age"].mask(rows.index % every == 0))

    model = train([with_gaps(10)], SMALL | {"target": "y"}).model
    flagged = [(model.predict_table(with_gaps(every))["input_warning"] != "").sum() for every in (8, 2)]
    assert flagged == [0, 120]


def test_options_bring_a_new_file_into_line(predict):
    clean, _ = predict("dose,age,ward\n1.234,,north\n")
    rules = ("--missing", "age=unknown", "--recode", "ward:N=north", "--set", "decimal-mark=comma")
    result, _ = predict('dose,age,ward\n"1,234",unknown,N\n', *rules)
    assert result["y_probability"][0] == clean["y_probability"][0]
    assert result["ward"][0] == "N"


def test_a_file_without_a_header_may_lack_the_target(predict):
    headed, _ = predict("dose,age,ward\n1,50,north\n")
    pd.testing.assert_frame_equal(predict("1,50,north\n")[0], headed)
    assert predict("north,1,50\n", "--columns", "ward,dose,age")[0]["y_probability"][0] == headed["y_probability"][0]


def test_formulas_stay_text_and_earlier_predictions_are_kept(predict):
    result, _ = predict("dose,age,ward,note,y_predicted\n-1,50,north,=1+1,maybe\n")
    assert result.iloc[0, :5].to_dict() == {
        "dose": "-1",
        "age": "50",
        "ward": "north",
        "note": "'=1+1",
        "y_predicted (input)": "maybe",
    }


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("dose,ward\n1,north\n", (), "new.csv: There is no column 'age'"),
        ("dose,age,ward\n1,50,north\n1,old,north\n", (), "'old', in row 3"),
        ("dose,age,ward\n", (), "no rows"),
        (None, ("--threshold", 0), "'threshold' cannot be 0"),
        (None, ("--set", "seed=1"), "saved model decides 'seed'"),
        (None, ("--missing", "agee=0"), "Did you mean 'age'"),
        (None, ("--out", "new.csv"), "is the input file"),
        (None, ("--out", "out.xlsx"), "ends in .csv"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(predict, content, options, cause):
    status, said = predict(content or patients(5), *options)
    assert status == 2
    assert cause in said
    assert [path.name for path in Path().iterdir()] == ["new.csv"]


def test_out_replaces_earlier_predictions_and_no_other_table(predict):
    Path("out.csv").touch()
    for rows in (5, 7):
        assert len(predict(patients(rows).assign(**{"a note\non two lines": 1}))[0]) == rows
    table = patients(9).to_csv(index=False)
    Path("out.csv").write_text(table)
    status, said = predict(patients(5))
    assert (status, Path("out.csv").read_text()) == (2, table)
    assert "table of another kind" in said


def test_a_threshold_needs_two_classes(predict):
    status, said = predict(patients(5), "--threshold", 0.4, model="multi-class")
    assert status == 2
    assert "two classes" in said


def test_python_gives_what_the_command_writes(predict, models):
    rows, model = patients(30, seed=2).set_axis(range(100, 130)), load(models / "binary")
    written, _ = predict(rows)
    assert model.predict(rows).tolist() == written["y_predicted"].tolist()
    assert model.predict_proba("new.csv")[:, 1].tolist() == written["y_probability"].astype(float).tolist()
    assert model.predict_table(rows).index.equals(rows.index)
    with pytest.raises(BadInput, match="finds its columns by name"):
        load(models / "multi-class").predict(np.zeros((1, 3)))


@pytest.mark.parametrize("deployed", [False, True])
@pytest.mark.slow
def test_each_site_gets_its_own_unlabelled_rows_back(command, tmp_path, deployed):
    truth = patients(300).assign(case=[f"{number:05d}" for number in range(300)], old=lambda rows: rows["age"] > 50)
    rows = truth.assign(y=truth["y"].mask(truth.index % 4 == 0), old=truth["old"].mask(truth.index % 5 == 0))
    configs = site_configs(tmp_path, shares(rows))
    if deployed:
        run_as_deployed(configs, SMALL | {"target": ["y", "old"], "ignore": "case", "out": str(tmp_path / "run")})
        files = sorted(tmp_path.glob("*/work/runs/*/labels.csv"))
    else:
        options = (
            "--target",
            "y",
            "--target",
            "old",
            "--ignore",
            "case",
            "--folds",
            0,
            "--set",
            "features=16",
            "--out",
            "run",
        )
        assert command("train", *(f"{name}/data.csv" for name in "abc"), *options)[0] == 0
        files = sorted(tmp_path.glob("run.sites/*/labels.csv"))
    for file, share in zip(files, shares(rows), strict=True):
        labels, lacking = pd.read_csv(file, dtype={"case": str}), share.isna().any(axis=1)
        assert labels["case"].tolist() == share["case"][lacking].tolist()
        assert labels["source_row"].tolist() == (np.flatnonzero(lacking) + 1).tolist()
        assert (labels["y_predicted"] == truth["y"][share.index[lacking]].to_numpy()).mean() > 0.75
        site = file.parents[3].name if deployed else file.parent.name
        expected = load(file.parent if deployed else "run", site).predict_table(share[lacking])
        np.testing.assert_allclose(labels["old_confidence"], expected["old_confidence"], atol=1e-6)


def test_an_experiments_labels_stay_hidden_and_point_into_its_file():
    rows = patients()
    labels = pd.concat(train([rows], SMALL | {"target": "y", "sites": 3, "labelled": 0.25}).labels.values())
    assert len(labels) == labels["source_row"].nunique() == 180
    assert labels["y"].isna().all()
    assert labels["dose"].tolist() == rows["dose"][labels["source_row"] - 1].tolist()


def test_a_site_with_every_label_has_none_to_get_back():
    (labels,) = train([patients()], SMALL | {"target": "y"}).labels.values()
    assert labels.empty
    assert "y_confidence" in labels
