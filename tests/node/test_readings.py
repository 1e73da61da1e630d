"""Try to read one person out of the recorded totals and the run folder.

Each reading is also tried with no floor, where it must succeed, so that a test cannot pass by reading nothing.
"""

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets
from benchmarks.disclosure.measures import covered
from benchmarks.disclosure.totals import watched
from benchmarks.disclosure.wire import recorded
from hedgerow import load
from hedgerow.data.encoding import input_columns, input_names, standardise
from hedgerow.data.rows import rows_of
from hedgerow.disclosure.floor import Floor
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.errors import BadInput
from hedgerow.models.rvfl.inputs import FLAG_HEIGHT, inputs_of
from hedgerow.numerics.sums import symmetric
from hedgerow.storage.records import split
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy
with_and_without_floor = pytest.mark.parametrize("floored", [True, pytest.param(False, marks=pytest.mark.slow)])

SMALL = {"features": 16, "width": 4, "search-rounds": 0, "folds": 2}
START = "logistic regression start"


def run(folder, frames, config, floor=None):
    """A masked run, with this floor in every site's policy. Returns the recording and the saved model."""
    rule = {"min-category-count": floor} if floor else {}
    sites = site_configs(folder, frames, dict.fromkeys(range(len(frames)), rule | {"require-masking": True}))
    with recorded() as recording:
        run_as_deployed(sites, config | rule | {"masking": True, "out": str(folder / "run")})
    return recording, load(folder / "run")


def marks(schema):
    """Combinations of the inputs and the intercept that count rows: each indicator, and each column's remainder."""
    unit, columns = np.eye(len(input_names(schema)) + 1), np.array([*input_columns(schema), ""])
    remainders = [unit[-1] - unit[columns == column.name].sum(axis=0) for column in schema.categorical]
    return np.array([*unit[len(schema.numeric) : -1], *remainders])


def row_in(schema, line):
    """The cells of the one row whose inputs are this line."""
    inputs = dict(zip(input_names(schema), line, strict=False))
    numbers = {c.name: round(c.centre + c.scale * z, 3) for c, z in zip(schema.numeric, line, strict=False)}
    held = ((c.name, level) for c in schema.categorical for level in c.levels if inputs[f"{c.name}={level}"] > 0.5)
    return numbers | dict(held)


def people_in(recording, schema):
    """Each row, with its label, that a line of the logistic baseline's first total covers alone."""
    triangle, by_fold = recording.totals(START)[0]
    class_sums, classes = sum(fold[0] for fold in by_fold), schema.targets[0].classes
    alone = [mark for mark in marks(schema) if round(mark @ symmetric(triangle)[-1]) == 1]
    return [
        row_in(schema, mark @ symmetric(triangle)) | {"label": classes[(mark @ class_sums).argmax()]} for mark in alone
    ]


def is_named(recording, folder, name):
    """Whether the run folder holds the name, or a total does, in which it is its bytes times its count."""
    if any(name.encode() in path.read_bytes() for path in folder.glob("run*/**/*") if path.is_file()):
        return True
    arrays = (split(each.total, numbers_too=True)[1] for each in recording.sums.values() if each.total is not None)
    words = b"".join(array.tobytes() for own in arrays for array in own if array.dtype == np.int64)
    spelled = np.frombuffer(name.encode(), np.uint8).astype(np.int64)
    return any((count * np.append(1, spelled)).tobytes() in words for count in range(1, 10))


@with_and_without_floor
def test_a_the_intercept_less_the_named_countries_is_nobody(tmp_path, shared_data, floored):
    adult = datasets.read("adult-train", shared_data)
    her = adult[adult["native-country"] == "Holand-Netherlands"]
    others = [adult[adult["native-country"] == country].head(150) for country in ("United-States", "Mexico")]
    frame = pd.concat([*others, her])[["age", "fnlwgt", "sex", "relationship", "native-country", "income"]]
    recording, model = run(tmp_path, shares(frame), {"target": "income", **SMALL}, None if floored else 1)
    found = [(each["age"], each["fnlwgt"], each["sex"], each["label"]) for each in people_in(recording, model.schema)]
    assert found == ([] if floored else [(32, pytest.approx(27882, abs=100), "female", "<=50K")])


@pytest.fixture
def hospitals(shared_data):
    """The youngest patient of all is the first in Hungary, and the only one aged 28."""
    frames = list(datasets.hospitals(shared_data).values())
    assert [list(frame.index[frame["age"] == 28]) for frame in frames] == [[], [0], [], []]
    return frames


@pytest.mark.slow
@with_and_without_floor
@pytest.mark.parametrize("chosen_by_the_coordinator", [False, True])
def test_b_a_lone_missing_cell_has_no_line(tmp_path, hospitals, floored, chosen_by_the_coordinator):
    if not chosen_by_the_coordinator:
        hospitals[1] = hospitals[1].assign(age=hospitals[1]["age"].mask(hospitals[1].index == 0))
    config = {"target": "num", **SMALL} | ({"missing": "age=28"} if chosen_by_the_coordinator else {})
    recording, model = run(tmp_path, hospitals, config, 10 if floored else 1)
    found = [
        (each["trestbps"], each["chol"], each["thalach"], each["label"]) for each in people_in(recording, model.schema)
    ]
    assert found == ([] if floored else [(130, 132, 185, "0")])


@with_and_without_floor
def test_c_the_saved_kernel_does_not_invert_to_a_row(tmp_path, hospitals, floored):
    hospitals[1] = hospitals[1].assign(age=hospitals[1]["age"].mask(hospitals[1].index == 0))
    _, model = run(tmp_path, hospitals, {"target": "num", **SMALL, **QUICK, "landmarks": 8}, 10 if floored else 1)
    kernel, table = model.predictor.backbone.kernel, model.table(hospitals[1].head(1))
    patient = inputs_of(model.schema, "ranked").encode(rows_of(model.schema, table))[:, 0] - kernel.centre
    # Off its diagonal this is a multiple of the covariance, in which a lone flag's line is its row less the mean.
    covariance = np.linalg.matrix_power(kernel.metric.astype(float), -2)
    lines = [(np.delete(line, at), np.delete(patient, at)) for at, line in enumerate(covariance)]
    likeness = max(line @ row / np.linalg.norm(line) / np.linalg.norm(row) for line, row in lines)
    assert likeness < 0.9 if floored else likeness > 0.9999


@pytest.mark.slow
@with_and_without_floor
def test_g_a_diagnosis_that_one_patient_has_is_neither_named_nor_summed(tmp_path, floored):
    frame = patients()
    frame.loc[7, "y"] = "kuru"
    recording, model = run(tmp_path, shares(frame), {"target": "y", **SMALL}, 10 if floored else 1)
    triangle, by_fold = recording.totals(START)[0]
    by_class = sum(fold[0] for fold in by_fold).T  # of two folds, each row trains one
    unlabelled = symmetric(triangle)[-1] - by_class.sum(axis=0)
    found = [row_in(model.schema, line) for line in (*by_class, unlabelled) if round(line[-1]) == 1]
    assert found == ([] if floored else [pytest.approx(dict(frame.drop(columns="y").loc[7]), abs=0.01)])
    assert is_named(recording, tmp_path, "kuru") != floored


def test_g_patients_are_not_taken_for_classes(tmp_path):
    three_visits_each = [f"patient {number // 9}-{number % 3}" for number in range(240)]
    frame = patients().assign(patient=three_visits_each)
    sites = site_configs(tmp_path, shares(frame))
    with recorded() as recording, pytest.raises(BadInput, match="identifier"):
        run_as_deployed(sites, {"target": "patient", "out": str(tmp_path / "run"), **SMALL})
    assert not any(is_named(recording, tmp_path, name) for name in frame["patient"].unique())


def test_h_birthweights_are_not_taken_for_classes(tmp_path, shared_data):
    trial = datasets.read("opt", shared_data / "multicentre")
    frames = [own[["Age", "BMI", "BL.GE", "Birthweight"]] for _, own in trial.groupby("Clinic")]
    with recorded() as recording, pytest.raises(BadInput, match="too rare to be classes"):
        run_as_deployed(site_configs(tmp_path, frames), {"target": "Birthweight", "out": str(tmp_path / "run")})
    assert recording.totals("histograms")
    assert not list(tmp_path.rglob("model.*"))
    assert not any(is_named(recording, tmp_path, f"{weight:.0f}") for weight in trial["Birthweight"].dropna().unique())


def glm_lines(recording, model, _):
    _, by_fit = recording.totals(START)[0]
    return [fit[0].sum(axis=1) for fit in by_fit]


def rvfl_lines(recording, model, _):
    inputs = inputs_of(model.schema, "ranked")
    lines = [symmetric(sums.triangle)[-1] for sums in recording.totals("classifier")]
    shares = np.append(np.zeros(inputs.numbers), inputs.shares)
    return [np.append(line[: len(shares)] / FLAG_HEIGHT + shares * line[-1], line[-1]) for line in lines]


def smudc_lines(recording, model, rows):
    """Its features are a rotation of kernels and inputs, which a regression on any rows undoes."""
    feature_map = model.predictor.feature_map
    features = feature_map.features(feature_map.beliefs.about(model.schema, rows)).means
    back = np.linalg.lstsq(features, standardise(model.schema, rows, intercept=True), rcond=None)[0]
    return [grams.sum(axis=0)[-len(back) :] @ back for grams in recording.totals("class Gram matrices")]


def tabfedsl_lines(recording, model, _):
    """At weights of zero, the gradient is half the rows of one class less half those of the other."""
    first = min(serial for (serial, _), each in recording.sums.items() if each.tag == "head")
    totals = [each.total for (serial, _), each in recording.sums.items() if (serial, each.tag) == (first, "head")]
    width = len(input_names(model.schema)) + 1
    return [-2 * gradient[0, -width:] for (loss,) in totals for gradient in loss.gradient]


LINES = {
    "glm": (glm_lines, {"coefficients": False}),
    "rvfl": (rvfl_lines, SMALL | {"penalty": 1.0}),  # unweighted, so that a line counts its rows
    "smudc": (smudc_lines, {"centres": 4, "solver": "newton"}),
    "tabfedsl": (tabfedsl_lines, {"head": "columns", "penalty": 1.0}),
}
every_method = pytest.mark.parametrize(
    "method", [pytest.param(name, marks=[pytest.mark.slow] * (name != "glm")) for name in LINES]
)


@with_and_without_floor
@every_method
def test_no_line_of_a_fold_or_of_its_difference_is_under_the_floor(tmp_path, method, floored):
    frame, (lines_of, config) = patients(), LINES[method]
    marked = frame.index[frame["y"] == "yes"]  # all of one class, so that a gradient counts them
    frame.loc[marked[:4], "ward"], frame.loc[marked[4:11], "ward"] = "west", "annex"
    frame.loc[marked[28:48], "ward"] = [f"bed {number}" for number in range(20)]  # a remainder for the others to join
    frame.loc[marked[11:16], "dose"], frame.loc[marked[16:28], "age"] = np.nan, np.nan
    config = config | {"target": "y", "method": method, "folds": 3, "baselines": False}
    recording, model = run(tmp_path, shares(frame), config | {"min-category-count": 3 if floored else 1})
    saved, *folds = lines_of(recording, model, rows_of(model.schema, model.table(frame)))
    rare = [
        input_names(model.schema).index(name) for name in ("ward=west", "ward=annex", "dose missing", "age missing")
    ]
    assert len(folds) == 3
    np.testing.assert_allclose(saved[rare], [4, 7, 5, 12], atol=1e-3)
    counts = np.array([*folds, *(saved - fold for fold in folds)])[:, rare].round(3)
    assert ((counts > 0) & (counts < 3)).any() != floored


@with_and_without_floor
@every_method
def test_the_saved_model_holds_no_extreme_or_lone_value(tmp_path, method, floored):
    frame = patients(120).assign(stay=np.resize([2.0, 4, 6, 8, 10], 120))
    lone = [1.25, 5.0, 48.0]
    frame.loc[:2, "stay"] = lone
    config = LINES[method][1] | {"target": "y", "method": method, **QUICK}
    _, model = run(tmp_path, shares(frame[["stay", "dose", "y"]]), config | {"min-category-count": 3 if floored else 1})
    dose, stay = model.schema.numeric
    described = np.concatenate([[each.low, each.high, *each.knots] for each in (dose, stay)])
    stored = np.concatenate([each.ravel() for each in split(model)[1] if each.dtype == np.float64] + [described])
    secrets = np.array([*lone, frame["dose"].min(), frame["dose"].max()])
    assert (np.abs(stored[:, None] - secrets) < 1e-9).any() != floored
    assert (
        frame["dose"].min() < dose.low < dose.high < frame["dose"].max() and 1.25 < stay.low < stay.high < 48
    ) == floored


@pytest.mark.slow
@pytest.mark.parametrize("rare", ["class", "labelled category"])
def test_the_searchs_sample_holds_nothing_under_the_floor(rare):
    frame = patients(16_000)
    frame.loc[12_000:, ["ward", "y"]] = "west", None
    frame.loc[:4, "y" if rare == "class" else "ward"] = "kuru" if rare == "class" else "west"
    config = {"target": "y", "features": 8, "search-rounds": 2, "folds": 0, "baselines": False}
    with watched() as watch:
        schema = train(shares(frame), config).model.schema
    searched = [total for total in watch.totals(schema) if total.tag == "feature search"]
    assert [len(total.rows) < 6000 for total in searched] == [False, rare != "class"]
    assert ["ward=west" in total.keys for total in searched] == [True, False] or rare == "class"
    assert not Floor(3).is_small(np.concatenate([covered(total.values) for total in searched])).any()
