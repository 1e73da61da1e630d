"""How a time and its status are read, and that the advice of each refusal gives the right events."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy.stats import fisher_exact

from hedgerow.data.harmonise import SiteReading
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.outcomes.survival import reading
from hedgerow.settings import resolve
from tests.outcomes.tables import table

DIED = np.arange(60) % 3 == 0
DAYS = np.arange(60.0) + 1


def events_of(values, name="status", option="event", site="north", days=DAYS, time="days", **keys):
    frame = pd.DataFrame({time: days, name: values, "centre": np.arange(60) // 30})
    own = load_table(frame, resolve({"target": time, option: name} | keys), site=SiteReading(site))
    reading.check_columns(own, time, name)
    times, events = reading.read_follow_up(own, time, name)
    return events[~np.isnan(times)] > 0


def rules_for(refusal, condition):
    """The rules of the one sentence that starts with this condition."""
    (sentence,) = re.findall(rf"If {re.escape(condition)}, add (.*?)\.(?: If| The first|$)", str(refusal))
    return shlex.split(sentence)[1::2]


def advised_if(condition, values, **keys):
    return rules_for(advised(values, **keys)[1], condition)


def advised(values, flag="--recode", **keys):
    with pytest.raises(BadInput) as refusal:
        events_of(values, **keys)
    found = re.findall(rf"{flag} ('[^']*=[^']*'|[^\s']*=[^\s.]*)", str(refusal.value))
    return [shlex.split(each)[0] for each in found], refusal.value


@pytest.mark.parametrize(
    ("option", "event", "censored"),
    [
        ("event", 1, 0),
        ("censored", 0, 1),
        ("censored", "N", "Y"),
        ("event", "Deceased", "Alive"),
        ("censored", "Event", "Censored"),
        ("event", "1:DECEASED", "0:LIVING"),
    ],
)
def test_a_status_is_read_as_its_option_or_its_words_say(option, event, censored):
    assert (events_of(np.where(DIED, event, censored), option=option) == DIED).all()


@pytest.mark.parametrize(
    "name",
    [
        *("CNSR", "censored", "OS_cens", "pfsCensor", "is_alive", "oscnsr1", "event_censored", "censflag", "survive"),
        *("no_event", "not_dead", "nodeath", "death_free", "relapse_free", "diseasefree", "free_of_relapse", "ltfu"),
        *("progression_free_status", "dead_or_alive", "non_cancer_death", "survival_no_event"),
    ],
)
def test_a_censoring_flag_is_refused_as_the_event_and_both_ways_out_work(name):
    with pytest.raises(BadInput, match=f"use --censored {name} .* add --real {name}"):
        events_of(~DIED, name)
    assert (events_of(~DIED, name, "censored") == DIED).all()
    assert (events_of(DIED, name, real=name) == DIED).all()
    assert (events_of(np.where(DIED, "dead", "censored"), name) == DIED).all()


@pytest.mark.parametrize(
    "name",
    [
        "died",
        "death_event",
        "uncensored",
        "not_censored",
        "not_alive",
        "dfs_event",
        "relapse",
        "died_no_yes",
        "disease_free_survival_event",
    ],
)
def test_an_event_flag_is_refused_as_censoring(name):
    with pytest.raises(BadInput, match=f"use --event {name} "):
        events_of(DIED, name, "censored")
    assert (events_of(DIED, name) == DIED).all()


@pytest.mark.parametrize("name", ["pfs", "OS_STATUS", "E", "licensed", "nodes", "event_no"])
def test_a_name_that_raises_no_doubt_is_read_as_the_event(name):
    assert (events_of(DIED, name) == DIED).all()


def test_every_positive_cnsr_is_censored_and_no_rule_makes_it_the_event_unasked():
    reasons = np.where(DIED, 0, 1 + np.arange(60) % 2)
    assert (events_of(reasons, "CNSR", "censored") == DIED).all()
    for rules in ([], ["north/CNSR:1=event", "north/CNSR:0,2=censored"]):
        with pytest.raises(BadInput, match="use --censored CNSR"):
            events_of(reasons, "CNSR", recode=rules)


@pytest.mark.parametrize("option", ["event", "censored"])
@pytest.mark.parametrize(
    ("event", "censored"),
    [
        (2, 1),
        ("Relapse, local", "censored"),
        ("dead", "well"),
        ("D", "A"),
        (10, 9),
        (1, 2),
        ("Died of disease", "Still alive"),
    ],
)
def test_the_advice_for_two_codes_gives_the_events_and_spares_the_other_sites(option, event, censored):
    values = np.where(DIED, event, censored)
    refusal = advised(values, option=option)[1]
    rules = rules_for(refusal, f"the event is {str(event).lower()!r}")
    assert "north/" not in refusal.public
    assert (events_of(values, option=option, recode=rules) == DIED).all()
    plain = DIED if option == "event" else ~DIED
    assert (events_of(plain.astype(int), option=option, site="south", recode=rules) == DIED).all()
    everywhere = [rule.removeprefix("north/") for rule in rules]
    assert (events_of(values, option=option, site="south", recode=everywhere) == DIED).all()


def test_the_advice_for_one_code_for_further_codes_and_for_empty_cells_works():
    assert events_of([2] * 60, recode=advised_if("the event is '2'", [2] * 60)).all()
    assert not events_of([2] * 60, recode=advised_if("no row had the event", [2] * 60)).any()
    competing = np.arange(60) % 3
    for code in range(3):
        rules = advised_if(f"the event is '{code}'", competing)
        assert (events_of(competing, recode=rules) == (competing == code)).all()
    ticked = np.where(DIED, 1, np.nan)
    assert (events_of(ticked, recode=advised_if("an empty cell means a censored row", ticked)) == DIED).all()
    alive = np.where(DIED, "", "alive")
    assert (events_of(alive, recode=advised_if("it means the event", alive)) == DIED).all()


def test_no_rule_is_advised_where_the_sites_of_one_file_differ_or_the_column_is_no_status():
    rules, refusal = advised(DIED + np.arange(60) // 30, site_column="centre")
    assert not rules and "correct the file" in str(refusal)
    assert not advised(np.arange(60))[0]


@pytest.mark.parametrize(("lacking", "effect"), [(~DIED, "overstate"), (DIED & (DAYS > 15), "understate")])
def test_times_that_are_missing_by_status_are_refused(lacking, effect):
    days = np.where(lacking, np.nan, DAYS)
    accepted, refusal = advised(DIED, "--real", days=days)
    assert effect in str(refusal)
    assert (events_of(DIED, days=days, real=accepted) == DIED[~lacking]).all()


def test_times_that_are_missing_whatever_the_status_leave_rows_unlabelled():
    assert (events_of(DIED, days=np.where(DAYS > 30, np.nan, DAYS)) == DIED[:30]).all()


@pytest.mark.parametrize("filler", [0, 99, 9999, 5000])
def test_a_filler_for_the_times_of_censored_rows_is_refused(filler):
    days = np.where(DIED | (DAYS < 5), DAYS, filler)
    with pytest.raises(BadInput, match=r"have a filler .* add --real days"):
        events_of(DIED, days=days)
    assert (events_of(DIED, days=days, real="days") == DIED).all()


@pytest.mark.parametrize("days", [np.where(DIED, DAYS, 90), DAYS // 40, np.where(DIED | (DAYS > 20), DAYS, 0)])
def test_the_end_of_a_study_and_true_zeros_are_no_fillers(days):
    assert (events_of(DIED, days=days) == DIED).all()


def test_sites_too_small_to_show_a_filler_are_refused_together():
    frame = pd.DataFrame({"days": DAYS * DIED, "died": DIED, "age": DAYS % 7})
    with pytest.raises(BadInput, match="a filler in 'days'"):
        run_job([frame[at : at + 6] for at in range(0, 60, 6)], {"job": "check", "target": "days", "event": "died"})


def test_a_feature_that_drops_every_event_is_named_and_leaving_it_out_works():
    frame = pd.DataFrame({"days": DAYS, "died": DIED, "age": DAYS % 7, "weight": np.where(DIED, np.nan, DAYS % 11)})
    keys = {"target": "days", "event": "died", "method": "glm", "folds": 0, "baselines": False}
    with pytest.raises(BadInput, match=r"complete rows.*--ignore.*no value in 'weight'"):
        train([frame], keys)
    assert train([frame], keys | {"ignore": "weight"}).model.schema.targets[0].labelled == len(frame)


def test_sites_too_small_to_show_missing_times_are_refused_together():
    frame = pd.DataFrame({"days": np.where(DIED, DAYS, np.nan), "died": DIED, "age": DAYS % 7})
    sites = [frame[start : start + 6] for start in range(0, 60, 6)]
    with pytest.raises(BadInput, match="no time in 'days'"):
        run_job(sites, {"job": "check", "target": "days", "event": "died"})


def test_fishers_test_is_scipys():
    for counts in np.random.default_rng(0).integers(1, 40, (20, 2, 2)):
        assert reading._fisher_p_value(counts) == pytest.approx(fisher_exact(counts).pvalue)


@pytest.mark.parametrize(
    ("time", "days"),
    [
        ("left", pd.date_range("2020-01-01", periods=60)),
        ("left", pd.date_range("2020-01-01", periods=60).strftime("%Y-%m-%d")),
        ("left", pd.date_range("2020-01-01", periods=60).strftime("%Y%m%d").astype(int)),
        ("exit_date", 45000 + DAYS),
        ("year_of_death", 1950 + DAYS),
        ("ADT", 3000 + 50 * DAYS),
        ("end", 44000 + 15 * DAYS),
        ("last", 12000 + 150 * DAYS),
        ("last", 1.8e9 + 86400 * DAYS),
        ("last", 1990 + DAYS // 2),
    ],
)
def test_a_date_is_no_follow_up_time(time, days):
    with pytest.raises(BadInput, match="a length of time is needed"):
        events_of(DIED, time=time, days=days)


@pytest.mark.parametrize("days", [86400 * DAYS, 2000 + 30 * DAYS, np.where(DIED, 7500 + 900 * DAYS, 87600)])
def test_long_times_are_no_dates(days):
    assert (events_of(DIED, days=days) == DIED).all()


def test_times_that_look_like_dates_can_be_declared_real():
    with pytest.raises(BadInput, match="add --real days"):
        events_of(DIED, days=21000 + DAYS)
    assert (events_of(DIED, days=21000 + DAYS, real="days") == DIED).all()


def test_a_censoring_flag_gives_the_model_and_the_scores_of_the_event_flag(command):
    frame = table("survival", 150)
    flagged = frame.drop(columns="died").assign(CNSR=1 - frame["died"])
    keys = {"target": "y", "method": "glm", "folds": 0, "baselines": False}
    scores = []
    for name, rows, status in (("event", frame, {"event": "died"}), ("flag", flagged, {"censored": "CNSR"})):
        train([rows], keys | status).save(name)
        rows.to_csv("rows.csv", index=False)
        scores.append(json.loads(command("evaluate", name, "rows.csv")[1])["scores"]["y"])
    assert scores[0] == scores[1] and scores[1]["events"] == pytest.approx(frame["died"].sum(), abs=7)


def labelled_events(tmp_path, codes, labels, **keys):
    frame = pd.DataFrame({"days": DAYS, "status": np.where(DIED, *codes).astype(float)})
    pyreadstat.write_dta(
        frame, tmp_path / "a.dta", variable_value_labels={"status": dict(zip(codes, labels, strict=False))}
    )
    own = load_table(tmp_path / "a.dta", resolve({"target": "days", "event": "status"} | keys))
    return reading.read_follow_up(own, "days", "status")[1] > 0


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ((1, 0), ("Deceased", "Alive")),
        ((0, 1), ("Dead", "Censored")),
        ((1, 2), ("Yes", "No")),
    ],
)
def test_a_known_label_decides(tmp_path, codes, labels):
    assert (labelled_events(tmp_path, codes, labels) == DIED).all()


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ((0, 1), ("Relapse", "Censored")),
        ((0, 1), ("Dead", "Discharged")),
        ((2, 1), ("Relapse", "Remission")),
        ((1, 0), ("Relapse", "Remission")),
        ((0, 1), ("Patient died", "Patient alive")),
        ((0, 1), ("Uncensored", "Right-censored")),
        ((0, 1), ("Dead",)),
        ((2, 1), ("Dead",)),
    ],
)
def test_other_labels_are_refused_with_advice_that_works(tmp_path, codes, labels):
    with pytest.raises(BadInput) as refusal:
        labelled_events(tmp_path, codes, labels)
    rules = rules_for(refusal.value, f"the event is {labels[0].lower()!r}")
    assert (labelled_events(tmp_path, codes, labels, recode=rules) == DIED).all()
