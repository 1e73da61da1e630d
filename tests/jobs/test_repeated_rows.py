"""Several rows for a patient, and case weights, give the right answer or a refusal."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.api as sm

from benchmarks.disclosure.wire import recorded
from benchmarks.study import layouts
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.jobs.patients import known_values
from hedgerow.jobs.row_layout import check_rows
from hedgerow.run_folder.tables import coefficient_table
from hedgerow.settings import Settings, resolve
from tests.node.recording import outside, recording
from tests.support import site_configs

slow = pytest.mark.slow
GLM = {"method": "glm", "folds": 0}
COX = GLM | {"target": "days", "event": "died", "use": "arm"}


def visits(patients=90, seed=0):
    """Four visits each. The columns tell the patients apart, and say nothing else about `ill`."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(random.normal(size=(patients, 3)), columns=list("abc"))
    people = people.assign(patient_id=[f"P{seed}x{at}" for at in range(patients)], ill=random.integers(0, 2, patients))
    rows = people.loc[people.index.repeat(4)].reset_index(drop=True)
    rows[list("abc")] += random.normal(0, 0.01, (len(rows), 3))
    return rows


def follow_ups(patients=150, seed=0):
    random = np.random.default_rng(seed)
    ends, lost = np.ceil(random.exponential(300, patients)) + 1, random.integers(100, 900, patients)
    rows = pd.DataFrame({"patient_id": np.arange(patients), "arm": random.integers(0, 2, patients)})
    return rows.assign(days=np.minimum(ends, lost), died=(ends <= lost).astype(int))


def laid_out(layout):
    rows = follow_ups()
    early = rows.assign(days=rows["days"] // 2)
    layouts = {
        "start and stop": [early.assign(start=0, died=0), rows.assign(start=early["days"])],
        "recurrences": [early.assign(since=0, died=1), rows.assign(since=early["days"])],
        "visits": [early.assign(died=0), rows],
        "copies": [rows.assign(weight=60), rows.assign(weight=61)],
        "named endpoints": [rows.assign(PARAMCD="OS"), follow_ups(seed=1).assign(PARAMCD="AE")],
        "ordered endpoints": [rows.assign(kind="death"), early.assign(kind="relapse")],
        "eyes": [rows.assign(eye="left"), follow_ups(seed=1).assign(eye="right")],
    }
    return pd.concat(layouts[layout]).sort_values("patient_id", kind="stable").reset_index(drop=True)


@pytest.mark.parametrize("keys", [{"sites": 3}, pytest.param({"ignore": "patient_id"}, marks=pytest.mark.extended)])
def test_a_repeated_identifier_gives_cluster_robust_errors(keys):
    rows = visits()
    metrics = run_job([rows], GLM | {"target": "ill", "use": "a"} | keys).metrics
    groups = {"groups": pd.factorize(rows["patient_id"])[0]}
    expected = sm.Logit(rows["ill"], sm.add_constant(rows["a"])).fit(disp=0, cov_type="cluster", cov_kwds=groups)
    np.testing.assert_allclose(coefficient_table(metrics)["std_error"], expected.bse, rtol=1e-4)
    assert metrics["settings"]["group"] == "patient_id" and "--real patient_id" in metrics["warnings"][0]


@slow
def test_the_scores_are_those_of_a_run_with_group_and_real_turns_that_off():
    frames, keys = [visits(seed=0), visits(seed=1)], {"target": "ill", "baselines": False, "folds": 2}
    found, named = (train(frames, keys | more) for more in ({}, {"group": "patient_id"}))
    assert found.metrics["scores"] == named.metrics["scores"] and found.metrics["scores"]["ill"]["auc"] < 0.62
    adaptations = [[own.model_id.partition("-")[2] for own in run.site_models.values()] for run in (found, named)]
    assert adaptations[0] == adaptations[1]
    by_row = train(frames, keys | {"real": "patient_id", "rounds": 3}).metrics
    assert (found.metrics["validation"]["groups"], by_row["settings"]["group"]) == (180, None)
    assert not by_row["validation"].get("groups")


@slow
def test_sites_may_name_the_identifier_differently_or_lack_it():
    frames = [
        visits(),
        visits(seed=1).rename(columns={"patient_id": "MRN"}),
        visits(seed=2)[::4].drop(columns="patient_id"),
    ]
    metrics = run_job(frames, {"target": "ill", "method": "glm", "use": "a", "baselines": False}).metrics
    assert (metrics["validation"]["rows"], metrics["validation"]["groups"]) == (810, 270)


@pytest.mark.slow
def test_neither_a_criterion_that_leaves_one_row_each_nor_a_shared_surname_makes_groups():
    rows = visits().assign(visit=np.resize([1, 2, 3, 4], 360))
    namesakes = rows.drop(columns="patient_id").assign(surname=[f"name{at % 40}" for at in range(360)])
    metrics = run_job([namesakes], GLM | {"target": "ill"}).metrics
    assert "identifier that repeats" in metrics["left_out"]["surname"] and metrics["settings"]["group"] is None
    assert run_job([rows], GLM | {"target": "ill", "use": "a", "where": "visit=1"}).metrics["settings"]["group"] is None


@slow
def test_evaluate_and_describe_group_the_rows_too(command):
    visits()[::4].to_csv("first.csv", index=False)
    visits(seed=1).to_csv("later.csv", index=False)
    assert command("train", "first.csv", "--target", "ill", "--method", "glm", "--folds", 0, "--out", "run")[0] == 0
    assert '"groups": 90' in command("evaluate", "run", "later.csv")[1]
    assert "counts rows, not people" in command("describe", "later.csv", "--out", "table")[2]


@slow
@pytest.mark.privacy
def test_no_value_of_the_identifier_leaves_a_site(tmp_path, wire):
    log, frames = recording(wire), [visits(seed=seed) for seed in range(3)]
    result = run_as_deployed(site_configs(tmp_path, frames), GLM | {"target": "ill"})
    everything = outside(log, tmp_path / "run").lower()
    assert result.metrics["settings"]["group"] == "patient_id" and b"patient_id" in everything
    assert not any(f"p{seed}x1".encode() + b"7" in everything for seed in range(3))


@pytest.mark.parametrize("keys", [{}, {"group": "patient_id"}, {"job": "describe"}, {"method": "rvfl", "sites": 2}])
@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("start and stop", "from a start in 'start'"),
        *(
            pytest.param(*each, marks=slow)
            for each in (
                ("recurrences", "from a start in 'since'"),
                ("visits", "only the last ever has the event"),
                ("copies", "repeat one time and event"),
                ("named endpoints", "--where PARAMCD=VALUE"),
                ("ordered endpoints", "--where kind=VALUE"),
            )
        ),
    ],
)
def test_rows_that_are_no_follow_ups_of_their_own_are_refused_before_any_sum(layout, cause, keys):
    with recorded() as messages, pytest.raises(BadInput, match=cause):
        run_job([laid_out(layout)], COX | keys)
    assert not messages.sums


def test_start_and_stop_are_found_without_an_identifier():
    with pytest.raises(BadInput, match="from a start in 'start'"):
        run_job([laid_out("start and stop").drop(columns="patient_id")], COX)


@slow
def test_each_way_out_works():
    with pytest.raises(BadInput, match="such as of one eye, add --group patient_id"):
        run_job([laid_out("eyes")], COX)
    with pytest.raises(BadInput, match="as independent, add --group patient_id --real patient_id"):
        run_job([laid_out("eyes")], COX | {"job": "describe", "group": "patient_id"})
    ways = [
        ("eyes", {"group": "patient_id"}, 300),
        ("named endpoints", {"where": "PARAMCD=OS"}, 150),
        ("visits", {"group": "patient_id", "real": "patient_id"}, 300),
    ]
    for layout, keys, rows in ways:
        assert run_job([laid_out(layout)], COX | keys).metrics["coefficients"]["days"]["rows"] == rows


def test_a_table_of_stacked_endpoints_is_described_only_by_endpoint():
    rows, keys = laid_out("named endpoints"), {"job": "describe", "use": "arm"}
    with pytest.raises(BadInput, match="one for each endpoint in 'PARAMCD'"):
        run_job([rows], keys)
    assert run_job([rows], keys | {"by": "PARAMCD"}).cohort.everyone.rows == 300


def blood_pressures(column, weeks):
    random, people = np.random.default_rng(0), follow_ups(60)[["patient_id", "arm"]]
    means = {"SBP": 130 - 10 * people["arm"], "DBP": 75}
    parts = [
        people.assign(AVAL=mean + random.normal(0, 6, 60), week=week, **{column: name})
        for name, mean in means.items()
        for week in range(weeks)
    ]
    return pd.concat(parts, ignore_index=True)


@slow
@pytest.mark.parametrize(
    ("column", "weeks"),
    [
        pytest.param("PARAMCD", 1, marks=pytest.mark.extended),
        ("PARAMCD", 2),
        pytest.param("VSTESTCD", 2, marks=pytest.mark.extended),
        pytest.param("endpoint", 2, marks=pytest.mark.extended),
    ],
)
def test_stacked_measurements_are_fitted_one_endpoint_at_a_time(column, weeks):
    rows, keys = blood_pressures(column, weeks), GLM | {"target": "AVAL", "outcome": "number"}
    for use in (["arm"], ["arm", column]):
        with pytest.raises(BadInput, match=f"--where {column}=VALUE.*--real {column}"):
            run_job([rows], keys | {"use": use})
    systolic = rows[rows[column] == "SBP"].groupby("arm")["AVAL"].mean()
    metrics = run_job([rows], keys | {"use": "arm", "where": f"{column}=SBP"}).metrics
    assert coefficient_table(metrics)["estimate"].iloc[-1] == pytest.approx(systolic[1] - systolic[0])


@slow
@pytest.mark.parametrize("column", ["PARAMCD", pytest.param("endpoint", marks=pytest.mark.extended)])
def test_named_endpoints_are_found_without_an_identifier_and_can_be_waived(column):
    rows = blood_pressures(column, 1).drop(columns="patient_id")
    keys = GLM | {"target": "AVAL", "outcome": "number", "use": "arm"}
    with pytest.raises(BadInput, match=f"--where {column}=VALUE"):
        run_job([rows], keys)
    assert run_job([rows], keys | {"real": column}).metrics["coefficients"]["AVAL"]["rows"] == 120


@slow
@pytest.mark.parametrize(
    "name",
    [pytest.param("_FREQ_", marks=pytest.mark.extended), "svy_wt", pytest.param("iptw", marks=pytest.mark.extended)],
)
def test_a_column_named_for_case_weights_is_refused_unless_waived(name):
    rows, keys = visits()[::4].assign(**{name: np.resize([3, 10, 7], 90)}), GLM | {"target": "ill", "use": "a"}
    with pytest.raises(BadInput, match=f"weights its cases by '{name}'"):
        run_job([rows], keys)
    assert run_job([rows], keys | {"real": name}).metrics["coefficients"]["ill"]["rows"] == 90


@pytest.mark.parametrize(
    ("value", "known"), [(1017, 87), ("P17", 87), (0, 60), (-1, 60), (9999, 60), ("Unknown", 60), ("000-000", 60)]
)
def test_only_a_value_that_looks_like_a_placeholder_is_no_patient(value, known):
    rows = pd.DataFrame({"patient_id": [*map(type(value), range(100, 160)), *[value] * 27], "ill": 1})
    table = load_table(rows, Settings(target="ill"))
    assert known_values(table, "patient_id").count() == known


def aggregated(name, counts, **levels):
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False).assign(**{name: counts})


TWO_BY_TWO = {"exposed": [0, 1], "ill": [0, 1]}
BY_AGE = {"age": range(40, 70), **TWO_BY_TWO}


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        *((aggregated(name, [40, 10, 20, 30], **TWO_BY_TWO), {}) for name in ("n", "Freq", "cnt", "weight", "n_pts")),
        (aggregated("COUNT", [40, 10, 20, 30], **TWO_BY_TWO).assign(PERCENT=[40, 10, 20, 30]), {"target": "ill"}),
        (aggregated("weight", np.resize([1, 4, 2], 120), **BY_AGE).sample(70, random_state=0), {"target": "ill"}),
        (aggregated("weight", np.arange(50, 70), stage=range(5), **TWO_BY_TWO), {"target": "ill"}),
        (aggregated("Count of ID", np.arange(12), stage=range(3), **TWO_BY_TWO).assign(bmi=np.arange(12) / 7), {}),
        (aggregated("n", np.arange(12), stage=range(3), **TWO_BY_TWO), {"recode": "stage:1=2"}),
    ],
)
def test_the_frequencies_of_an_aggregated_table_are_refused_under_any_usual_name(rows, keys):
    name = rows.columns[rows.columns.get_loc("ill") + 1]
    with pytest.raises(BadInput, match=f"'{name}' seems to count its cases.*--real '?{name}"):
        check_rows(load_table(rows, resolve(keys)), "")
    check_rows(load_table(rows, resolve(keys | {"real": name})), "")


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (aggregated("weight", [71, 58, 90, 66], **TWO_BY_TWO), {"target": "ill"}),
        (aggregated("weight", np.arange(40, 280), chick=range(20), day=range(12)), {}),
        (aggregated("weight", np.arange(50, 130), pair=range(40), ill=[0, 1]), {"target": "ill"}),
        (aggregated("count", np.arange(24), plot=range(6), week=range(4)).assign(ill=[0, 1] * 12), {"target": "ill"}),
        (aggregated("n", [40, 10, 20, 30], **TWO_BY_TWO), {"target": "n", "outcome": "count"}),
        (pd.concat([aggregated("count", [4, 1, 2, 3], **TWO_BY_TWO)] * 2), {}),
        (aggregated("total", np.arange(72) * 9.95, store=range(6), month=range(12)), {}),
    ],
    ids=["four patients", "growth", "matched pairs", "a design", "a model of the counts", "twins", "cents"],
)
def test_a_body_weight_or_a_measured_count_is_no_frequency(rows, keys):
    table = load_table(rows, resolve(keys))
    check_rows(table, "")
    assert len(table) == len(rows)


def weighted_file(path, weights):
    rows = pd.DataFrame({"exposed": [0, 0, 1, 1] * 10, "ill": [0, 1, 0, 1] * 10, "people": weights * 10})
    pyreadstat.write_sav(rows.astype(float), path)
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 76, 3)  # the header's place of the weight variable
    path.write_bytes(content)
    return path


def test_a_files_own_weights_are_refused_unless_they_change_nothing_or_are_waived(tmp_path):
    path, keys = weighted_file(tmp_path / "a.sav", [40, 10, 20, 30]), GLM | {"target": "ill", "use": "exposed"}
    for job in ("train", "describe"):
        with pytest.raises(BadInput, match=r"weights its cases by 'people'.*--real people"):
            run_job([path], keys | {"job": job})
    for file, more in ((path, {"real": "people"}), (weighted_file(tmp_path / "b.sav", [1] * 4), {})):
        assert run_job([file], keys | more).metrics["coefficients"]["ill"]["rows"] == 40


@slow
@pytest.mark.parametrize("design", layouts.DESIGNS.values())
def test_sound_studies_are_not_refused(design):
    assert layouts.refusals(*design, studies=15) == 0
