"""`hedgerow suggest` and `merge`: the rows that go to a person, and the way back into the table."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.batches import batch_of, merged
from hedgerow.data.rows import rows_of
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.models.suggesting import next_rows
from hedgerow.settings import resolve
from tests.support import QUICK, patients

TRUTH = patients(600).replace({"yes": "+ve", "no": "-ve"})
TABLE = TRUTH.assign(y=TRUTH["y"].where(TRUTH.index < 80))
KEYS = QUICK | {"target": "y", "method": "glm", "coefficients": False}


@pytest.fixture(scope="module")
def run():
    return train([TABLE], KEYS)


def fill(path, rows=None):
    """Label a batch as a person would, in a spreadsheet that sorts it and rounds its numbers."""
    batch = pd.read_csv(path)
    batch["y"] = TRUTH["y"].to_numpy()[batch["source_row"] - 1]
    batch.loc[rows or len(batch) :, "y"] = None
    batch.round(1).sort_values("age").to_csv(path, index=False, sep=";")
    return batch


def suggested(model, frame, count, share=0.2):
    table = model.table(frame)
    return next_rows(table, table.filled("y")[:, None], count, share, (model, rows_of(model.schema, table)))


def test_a_batch_goes_out_and_its_labels_come_back(run, command, tmp_path):
    run.save(tmp_path / "run")
    TABLE.to_csv("table.csv", index=False)
    assert command("suggest", "run", "table.csv", "--count", 40, "--out", "batch.csv")[0] == 0
    batch = pd.read_csv("batch.csv")
    assert batch.columns.tolist() == ["source_row", "y", "dose", "age", "ward", "label_reason", "row_check"]
    assert batch["dose"].tolist() == TABLE["dose"][batch["source_row"] - 1].tolist()
    assert batch["y"].isna().all()
    assert batch["label_reason"].value_counts().to_dict() == {"chosen": 32, "random": 8}
    assert "may hold labels" in command("suggest", "run", "table.csv", "--count", 40, "--out", "batch.csv")[2]

    fill("batch.csv", rows=30)
    assert "30 of the batch's 40" in command("merge", "table.csv", "batch.csv", "--target", "y", "--out", "new.csv")[1]
    pd.read_csv("batch.csv", sep=";").to_csv("batch.csv", index=False)
    batch = fill("batch.csv")
    assert "10 of the batch's 40" in command("merge", "new.csv", "batch.csv", "--target", "y", "--out", "all.csv")[1]
    expected = TABLE.copy()
    expected.loc[batch["source_row"] - 1, ["y", "label_reason"]] = batch[["y", "label_reason"]].to_numpy()
    pd.testing.assert_frame_equal(pd.read_csv("all.csv"), expected, check_dtype=False)


def test_the_first_batch_needs_no_model_and_a_changed_table_takes_no_labels(command):
    table = TRUTH.drop(columns="y")
    table.to_excel("table.xlsx", index=False)
    assert command("suggest", "table.xlsx", "--target", "y", "--count", 20, "--out", "batch.csv")[0] == 0
    assert "Fill it in" in command("merge", "table.xlsx", "batch.csv", "--target", "y", "--out", "new.csv")[2]
    batch = fill("batch.csv")
    assert set(batch["label_reason"]) == {"random"}

    table.sort_values("age").to_csv("sorted.csv", index=False)
    status, _, error = command("merge", "sorted.csv", "batch.csv", "--target", "y", "--out", "new.csv")
    assert (status, "before it was sorted" in error) == (2, True)
    assert command("merge", "table.xlsx", "batch.csv", "--target", "y", "--out", "new.csv")[0] == 0
    assert pd.read_csv("new.csv")["y"].dropna().equals(TRUTH["y"][batch["source_row"] - 1])
    pd.concat([batch, batch[:1]]).to_csv("twice.csv", index=False)
    assert "is repeated" in command("merge", "table.xlsx", "twice.csv", "--target", "y", "--out", "other.csv")[2]
    assert "may hold labels" in command("merge", "table.xlsx", "batch.csv", "--target", "y", "--out", "new.csv")[2]


def test_the_chosen_rows_are_doubtful_and_no_copies_of_each_other(run):
    frame = pd.concat([TABLE, *[TABLE[80:]] * 9], ignore_index=True)
    drawn, chosen = suggested(run.model, frame, 40)
    confidences = run.model.predict_table(frame)["y_confidence"]
    assert confidences[chosen].median() < confidences.quantile(0.2) < confidences[drawn].median()
    assert not frame.loc[chosen].duplicated().any()


def test_the_random_rows_do_not_depend_on_which_were_chosen_before(run):
    def random_rows(count, share):
        frame, found = TABLE.copy(), []
        for _ in range(4):
            drawn, chosen = suggested(run.model, frame, count, share)
            frame.loc[[*drawn, *chosen], "y"] = TRUTH["y"]
            found += drawn.tolist()
        return found

    assert random_rows(50, 0.2) == random_rows(10, 1)
    assert sorted(np.concatenate(suggested(run.model, TABLE, 1000))) == list(range(80, 600))


@pytest.mark.parametrize(("examples", "fewest"), [(0, 1), (1, 6)])
def test_a_rare_class_that_the_model_does_not_know_is_found(run, examples, fewest):
    """Its rows lie together, far from the boundary. Forty at random would hold one in half of the batches."""
    rare = pd.DataFrame({"dose": np.linspace(3, 3.2, 12), "age": 89, "ward": "south", "y": None})
    rare.loc[: examples - 1, "y"] = "other"
    _, chosen = suggested(run.model, pd.concat([TABLE, rare], ignore_index=True), 40)
    assert (chosen >= len(TABLE)).sum() >= fewest


def test_random_draws_that_pass_chosen_rows_take_them_into_the_sample():
    """Half of the table is chosen, as the hardest rows. A sample of the others alone would have no hard row."""
    is_hard = np.arange(400) % 2 == 0
    table = pd.DataFrame({"x": range(400), "y": np.where(is_hard, "hard", "")}).astype(str)
    table["label_reason"] = np.where(is_hard, "chosen", "")
    read = load_table(table.replace("", None), resolve({"target": "y"}))
    batch = batch_of([table], ["y"], *next_rows(read, read.filled("y")[:, None], 100, 1))
    for filled in (40, 100):
        table, _, _ = merged(table, batch.assign(y=np.where(batch.index < filled, "easy", "")), ["y"])
        sample = table["y"][table["label_reason"] == "random"]
        assert (sample == "easy").sum() == filled
        assert 0.4 < (sample == "hard").mean() < 0.6


def test_a_merged_table_has_the_same_columns_categories_and_classes(command):
    table = pd.DataFrame({"+/- (sign)": ["=<5", "@home"] * 10, "y": ["+2 (agitated)", "-1 (drowsy)", "", ""] * 5})
    table.to_csv("table.csv", index=False)
    command("suggest", "table.csv", "--target", "y", "--count", 4, "--out", "batch.csv")
    pd.read_csv("batch.csv").assign(y="+2 (agitated)").to_csv("batch.csv", index=False)
    assert command("merge", "table.csv", "batch.csv", "--target", "y", "--out", "new.csv")[0] == 0
    assert pd.read_csv("new.csv").iloc[0, :2].tolist() == ["'=<5", "'+2 (agitated)"]  # no formula runs
    old, new = (load_table(path, resolve({"target": "y"})) for path in ("table.csv", "new.csv"))
    assert [old.keys(name)[1] for name in table] == [new.keys(name)[1] for name in table]


def test_a_merged_table_keeps_its_semicolons_so_that_thousands_do_not_become_decimals(command):
    pd.DataFrame({"grams": ["1.250", "950", "3.100"] * 4, "y": ""}).to_csv("table.csv", index=False, sep=";")
    stated = "--target", "y", "--set", "decimal-mark=comma"
    command("suggest", "table.csv", "--count", 4, "--out", "batch.csv", *stated)
    pd.read_csv("batch.csv").assign(y="a, or b").to_csv("batch.csv", index=False)
    assert command("merge", "table.csv", "batch.csv", "--out", "new.csv", *stated)[0] == 0
    with pytest.raises(BadInput, match="may mark thousands"):
        load_table("new.csv", resolve({"target": "y"}))
    new = load_table("new.csv", resolve({"target": "y", "decimal-mark": "comma"}))
    assert (new.floats("grams")[:3].tolist(), new.keys("y")[1]) == ([1250, 950, 3100], ["a, or b"])
