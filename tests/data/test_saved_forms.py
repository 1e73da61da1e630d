"""However a table is saved, and however its sites spell it, the predictions are the same."""

import csv
import json
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from hedgerow.data.read import read_cells
from hedgerow.data.writing import write_csv
from hedgerow.engines.embedded import train
from tests.data.files import read
from tests.support import QUICK, patients, shares

SMALL = QUICK | {"features": 16}
ROWS = patients(90, classes=3).assign(
    paid=lambda rows: (rows["age"] * 137.25).mask(rows.index % 7 == 0),
    seen=pd.date_range("2023-01-13", periods=90, freq="5D"),
    ward=lambda rows: rows["ward"].replace("east", "côte, est").mask(rows.index % 11 == 0),
    z=lambda rows: (rows["age"] > 50).astype(float).mask(rows.index % 5 == 0),
)
TARGETS = {
    "binary": {"target": "z", "ignore": "y"},
    "multi-class": {"target": "y"},
    "multi-target": {"target": ["y", "z"]},
}

forms = st.fixed_dictionaries(
    {
        "suffix": st.sampled_from([".csv", ".csv", ".TXT", ".xlsx", ".parquet"]),
        "separator": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "above": st.sampled_from([[], [[]], [["Ward round, 2023"], []], [["Exported", "today"]]]),
        "order": st.permutations(list(ROWS)),
        "case": st.sampled_from([str, str.upper, str.title, " {} ".format]),
        "number": st.sampled_from(["{}", "{:.4f}", "{:,.4f}", "{:.9e}", "{:+012.4f}"]),
        "marks": st.sampled_from([".,", ",.", ",\u00a0"]),
        "date": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"]),
        "missing": st.sampled_from(["", " ", "NA", "n/a", "?", "#N/A"]),
    }
)


def examples(count):
    """Seeded, and without shrinking, which would train hundreds of models."""
    return settings(max_examples=count, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


def spelled(cell, form):
    if pd.isna(cell):
        return form["missing"]
    if isinstance(cell, pd.Timestamp):
        return cell.strftime(form["date"])
    if isinstance(cell, str):
        return form["case"](cell)
    return form["number"].format(cell).translate(str.maketrans(".,", form["marks"]))


def save(frame, form, stem):
    path, frame = stem.with_suffix(form["suffix"]), frame[form["order"]].rename(columns=form["case"])
    if form["suffix"] == ".parquet":
        frame.to_parquet(path)
    elif form["suffix"] == ".xlsx":
        book = openpyxl.Workbook()
        for row in [*form["above"], list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]:
            book.active.append(row)
        book.save(path)
    else:
        cells = frame.assign(
            **{name: frame[name].map("{:g}".format, "ignore") for name in frame if name.strip() in "zZ"}
        )
        with path.open("w", encoding=form["encoding"], newline="") as file:
            writer = csv.writer(
                file, delimiter=form["separator"], quoting=form["quoting"], lineterminator=form["line_end"]
            )
            writer.writerows([*form["above"], list(frame)])
            writer.writerows([spelled(cell, form) for cell in row] for row in cells.itertuples(index=False))
    return path


@cache
def clean_model(kind):
    return train(shares(ROWS, 2), SMALL | TARGETS[kind]).model


def probabilities(model, source):
    return np.hstack(list(model.probabilities(source).values()))


@examples(8)
@given(form=forms)
@pytest.mark.slow
def test_the_form_of_the_file_to_predict_changes_nothing(tmp_path_factory, form):
    model, path = clean_model("multi-target"), save(ROWS, form, tmp_path_factory.mktemp("form") / "new")
    np.testing.assert_array_equal(probabilities(model, path), probabilities(model, ROWS))


@pytest.mark.slow
@examples(6)
@given(own_forms=st.tuples(forms, forms), kind=st.sampled_from(list(TARGETS)))
def test_the_form_in_which_each_site_saved_its_file_changes_nothing(tmp_path_factory, own_forms, kind):
    folder = tmp_path_factory.mktemp("forms")
    files = [
        save(share, form, folder / name) for share, form, name in zip(shares(ROWS, 2), own_forms, "ab", strict=True)
    ]
    model = train(files, SMALL | TARGETS[kind]).model
    np.testing.assert_allclose(probabilities(model, ROWS), probabilities(clean_model(kind), ROWS), atol=1e-9)


@examples(25)
@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=5, max_size=5),
    notes=st.lists(st.text("ab,;\"\t\r\n é|'").map("x{}".format), min_size=5, max_size=5),
)
def test_what_is_written_is_read_back_exactly(tmp_path_factory, values, notes):
    write_csv(
        pd.DataFrame({"value": values, "note": notes}), path := tmp_path_factory.mktemp("written") / "rows.csv.gz"
    )
    assert read(path)["value"].tolist() == values
    assert pd.concat(read_cells(path))["note"].tolist() == notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("published", "twin", "rows", "targets", "headed"),
    [
        ("adult.data", "adult-train", 200, ["income"], False),
        pytest.param("adult.test", "adult-test", 199, ["income"], False, marks=pytest.mark.extended),
        ("crx.data", "credit-approval", None, ["A16"], False),
        pytest.param("bank.csv", "bank", None, ["y"], True, marks=pytest.mark.extended),
        ("solar_flare.arff", "flare1", None, ["c-class", "m-class", "x-class"], True),
    ],
)
def test_a_published_file_gives_the_predictions_of_its_clean_twin(shared_data, published, twin, rows, targets, headed):
    clean, path = pd.read_csv(shared_data / f"{twin}.csv.gz", nrows=rows), shared_data / "as-published" / published
    config = SMALL | {"target": targets, "sites": 3}
    model = train([path], config | ({} if headed else {"columns": list(clean)})).model
    np.testing.assert_array_equal(probabilities(model, path), probabilities(train([clean], config).model, clean))


def test_labels_that_end_in_a_full_stop_are_scored_like_the_others(command, shared_data):
    clean, published = pd.read_csv(shared_data / "adult-test.csv.gz", nrows=199), shared_data / "as-published"
    clean.to_csv("clean.csv", index=False)
    options = ("--columns", ",".join(clean), "--target", "income", "--folds", 0, "--out", "run")
    assert command("train", published / "adult.data", *options)[0] == 0
    scores = json.loads(command("evaluate", "run", published / "adult.test")[1])["scores"]
    assert scores == json.loads(command("evaluate", "run", "clean.csv")[1])["scores"]
    assert scores["income"]["accuracy"] > 0.75
