"""A run folder is what people share, so it holds no row, whichever job or estimator wrote it."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import hedgerow
from hedgerow import GLM, RVFLClassifier, RVFLRegressor, SMUDCClassifier, TabFedSLClassifier
from tests.private.support import TOML
from tests.support import patients

pytestmark = [pytest.mark.privacy, pytest.mark.slow]

ROWS = 150
SURVIVAL = ("--target", "days", "--event", "died")
COMMANDS = {
    "rvfl": ("train", "--target", "y", "--folds", "2"),
    "paper": ("train", "--target", "y", "--set", "preset=paper", "--folds", "0"),
    "smudc": ("train", "--target", "y", "--method", "smudc", "--folds", "0"),
    "tabfedsl": ("train", "--target", "y", "--method", "tabfedsl", "--set", "rounds=1", "--folds", "0"),
    "glm": ("train", "--target", "y", "--method", "glm", "--folds", "2"),
    "number": ("train", "--target", "days", "--outcome", "number", "--folds", "1"),
    "survival": ("train", *SURVIVAL, "--folds", "1"),
    "describe": ("describe", *SURVIVAL, "--by", "ward"),
    "private": ("train", "--target", "y", "--epsilon", "4", "--codebook", "codebook.toml"),
}


@pytest.fixture
def table():
    """Each row has a dose and a record number that no other row has, and a third of the rows have no label."""
    frame, random = patients(ROWS), np.random.default_rng(1)
    frame["dose"] = (frame.dose + random.uniform(1e-6, 9e-5, ROWS)).round(7)
    frame = frame.assign(record=[f"MRN-{n:05}" for n in range(ROWS)], days=random.exponential(300, ROWS).round(6))
    return frame.assign(died=random.integers(2, size=ROWS), y=frame.y.mask(frame.index % 7 < 2))


def rows_found(folder, table):
    """The rows whose record number, dose or follow-up stands in any file, as text or as a stored number."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    text = b"".join(path.read_bytes() for path in files)
    arrays = [array for path in files if path.suffix == ".safetensors" for array in load_file(path).values()]
    numbers = np.concatenate([np.empty(0), *(array.ravel() for array in arrays)]).astype(np.float32)
    found = table.record.map(lambda record: record.encode() in text)
    for column in table.dose, table.days:
        found |= column.map(lambda value: repr(value).encode() in text) | np.isin(column.astype(np.float32), numbers)
    return table[found]


@pytest.mark.parametrize("job", COMMANDS)
def test_a_command_leaves_the_rows_beside_the_run_folder(command, table, job):
    table.to_csv("table.csv", index=False)
    Path("codebook.toml").write_text(TOML)
    status, _, errors = command(COMMANDS[job][0], "table.csv", *COMMANDS[job][1:], "--sites", "3", "--out", "run")
    assert status == 0, errors
    assert rows_found("run", table).empty
    assert all(path.is_file() for path in Path("run").iterdir())
    if "y" in COMMANDS[job]:
        assert rows_found("run.sites", table).index.equals(table.index[table.y.isna()])


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (RVFLClassifier(), "died"),
        pytest.param(RVFLRegressor(), "days", marks=pytest.mark.extended),
        pytest.param(SMUDCClassifier(), "died", marks=pytest.mark.extended),
        pytest.param(TabFedSLClassifier(rounds=1), "died", marks=pytest.mark.extended),
        (GLM(), "days"),
    ],
    ids=lambda value: type(value).__name__ if not isinstance(value, str) else "",
)
def test_an_estimator_saves_its_adaptations_beside_the_run_folder(tmp_path, table, estimator, target):
    fitted = estimator.fit(table[["dose", "age", "ward"]], table[target], sites=np.resize(["a", "b"], ROWS))
    fitted.save(tmp_path / "run")
    assert rows_found(tmp_path / "run", table).empty
    assert not list((tmp_path / "run").rglob("adaptation.*"))
    assert hedgerow.load(tmp_path / "run", "a").is_adapted
