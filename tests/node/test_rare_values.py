"""Try to read a rare category or a lone value out of the sums that agree the schema, as a partner site would.

Each reading is also tried with its defence removed, where it must succeed, so that no test passes by reading nothing.
"""

import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.disclosure.wire import recorded
from hedgerow.counting import distributions, levels
from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.errors import BadInput
from hedgerow.exchange import union
from tests.support import patients, shares, site_configs

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y"}
NAMES = "names that reach the floor"
COLUMNS = 40


def from_the_other(exchange):
    """What the first of two sites reads of the second, once it has subtracted its own term with its noise."""
    return [np.asarray(total) - own for total, own in zip(exchange.total, exchange.terms[0], strict=True)]


def offered(*terms):
    """The bytes of all the texts in some sites' tables of names."""
    words = union._decode(sum(terms))[:, 2:]
    ordered = words[np.lexsort([words[:, 0], words[:, 1]]), 3:]
    return b"".join(int(word).to_bytes(3, "little") for word in ordered.ravel())


def lone_row_readings(tmp_path, usual, lone, count, **config):
    """One row at the second of two sites has the `lone` value in every other column. Give each one's `count` of it."""
    frame = patients(120)[["y"]].assign(**{f"x{place:02}": np.resize(usual, 120) for place in range(COLUMNS)})
    frame.iloc[1, 1::2] = lone
    with recorded() as recording:
        run_as_deployed(site_configs(tmp_path, shares(frame, 2)), CHECK | config)
    counts = np.array(count(recording))[:COLUMNS]
    return counts[::2], counts[1::2]


def category_counts(recording):
    [cell] = levels._cells_of(["kuru"], "first", levels._FIRST_CELLS)
    return [table[cell] for table in from_the_other(recording.tagged("counts by hash")[0])]


def magnitude_counts(recording):
    low, high = distributions._first_cells()
    [cell] = np.flatnonzero((low <= 5000) & (high >= 5000))
    return [histogram[cell] for histogram in from_the_other(recording.tagged("magnitudes")[0])]


@pytest.mark.slow
@pytest.mark.parametrize("perturb", [True, pytest.param(False, marks=pytest.mark.extended)])
@pytest.mark.parametrize(
    ("usual", "lone", "count"),
    [(["flu", "cold"], "kuru", category_counts), ([1.5, 2.5, 7.0], 5000.0, magnitude_counts)],
)
def test_a_partner_cannot_test_a_guess_at_one_rows_value(tmp_path, perturb, usual, lone, count):
    held, not_held = lone_row_readings(tmp_path, usual, lone, count, perturb=perturb)
    best_accuracy = max((np.mean(held >= cut) + np.mean(not_held < cut)) / 2 for cut in range(-3, 5))
    assert best_accuracy < 0.8 if perturb else best_accuracy == 1


@pytest.mark.parametrize("floor", [3, 1])
def test_a_diagnosis_that_one_patient_has_is_not_named(floor):
    frame = patients()
    frame.loc[7, ["y", "ward"]] = "kuru", "annex"
    with recorded() as recording:
        result = run_job(shares(frame), CHECK | {"min-category-count": floor})
    names = offered(*recording.tagged(NAMES)[0].terms.values())
    assert b"north" in names
    assert [b"kuru" in names, b"annex" in names, "kuru" in result.schema.targets[0].classes] == [floor == 1] * 3


@pytest.mark.parametrize(("rows", "is_offered"), [(1, False), (50, True)])
def test_a_site_does_not_show_that_one_of_its_rows_has_a_common_value(rows, is_offered):
    first, second = (part.assign(ward="north") for part in shares(patients(200), 2))
    first.iloc[:50, 2], second.iloc[:rows, 2] = "oncology", "oncology"
    with recorded() as recording:
        schema = run_job([first, second], CHECK).schema
    [names] = recording.tagged(NAMES)
    assert "oncology" in schema.categorical[0].levels
    assert (b"oncology" in offered(names.terms[1])) == is_offered


def test_patients_are_not_taken_for_classes():
    frame = patients().assign(y=[f"patient {number // 9}-{number % 3}" for number in range(240)])
    with recorded() as recording, pytest.raises(BadInput, match="identifier"):
        run_job(shares(frame), CHECK)
    assert b"patient" not in offered(*recording.tagged(NAMES)[0].terms.values())


def test_birthweights_are_not_taken_for_classes(shared_data):
    trial = datasets.read("opt", shared_data / "multicentre")
    frames = [own[["Age", "BMI", "Birthweight"]] for _, own in trial.groupby("Clinic")]
    with recorded() as recording, pytest.raises(BadInput, match="too rare to be classes"):
        run_job(frames, CHECK | {"target": "Birthweight"})
    names, rare = (
        offered(*recording.tagged(NAMES)[0].terms.values()),
        trial["Birthweight"].value_counts().loc[lambda own: own < 3],
    )
    assert len(rare) > 100
    assert not [weight for weight in rare.index if b'"%d"' % weight in names]


@pytest.mark.parametrize("config", [{}, {"perturb": False}, {"perturb": False, "min-category-count": 1}])
def test_the_schema_holds_no_extreme_or_lone_value_and_no_small_count(config):
    frame, lone = patients(120).assign(stay=np.resize([2.0, 4, 6, 8, 10], 120)), [1.0, 5.0, 48.0]
    frame.loc[:2, "stay"], frame.loc[3, ["y", "ward", "age"]] = lone, None
    schema = run_job(shares(frame), CHECK | config).schema
    age, dose, stay = schema.numeric
    is_floored = "min-category-count" not in config
    assert np.isin([stay.low, stay.high, *stay.knots], lone).any() != is_floored
    assert not np.isin([dose.low, dose.high, *dose.knots], frame["dose"]).any()
    small_counts = [schema.rows - schema.labels, age.missing, schema.rows - schema.categorical[0].counts.sum()]
    assert small_counts == ([0] * 3 if is_floored else [1] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "is_recounted"), [({}, True), ({"where": "ward=north"}, False)])
def test_a_recount_does_not_show_whose_ages_a_criterion_keeps(keys, is_recounted):
    frame = patients(240).assign(age=[*range(20, 60), *[60, 61] * 100], ward=["north", "north", "south"] * 80)
    with recorded() as recording:
        run_job(shares(frame, 2), {"job": "check", "target": "age", "categorical": "age"} | keys)
    assert bool(recording.totals("classes in doubt")) == is_recounted
