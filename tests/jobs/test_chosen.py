"""Rows that a model chose for labelling train the next one, and judge nothing."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.jobs.validation import cross_validation
from tests.support import QUICK, patients, shares

EXACT = {"target": "y", "method": "glm", "baselines": False, "perturb": False, "min-category-count": 1}


def half_chosen(rows=240):
    """The rows nearest the boundary are chosen, as `suggest` would have them."""
    frame = patients(rows)
    margin = (frame["dose"] + (frame["ward"] == "north") - 1 / 3).abs()
    return frame.assign(label_reason=np.where(margin < margin.median(), "Chosen", "random"))


@pytest.mark.slow
def test_chosen_rows_train_the_model_and_are_never_scored(command, tmp_path):
    frame = half_chosen()
    plain, marked = (train(shares(each), EXACT) for each in (frame.drop(columns="label_reason"), frame))
    assert marked.model.model_id == plain.model.model_id
    assert (plain.metrics["scores"]["y"]["rows"], marked.metrics["scores"]["y"]["rows"]) == (240, 120)
    assert marked.metrics["scores"]["y"]["accuracy"] > plain.metrics["scores"]["y"]["accuracy"] + 0.05

    marked.save(tmp_path / "run")
    frame.rename(columns={"label_reason": "why"}).to_csv("new.csv", index=False)
    assert '"rows": 120' in command("evaluate", "run", "new.csv", "--chosen", "why")[1][:60]
    assert "which no site has" in command("evaluate", "run", "new.csv", "--chosen", "how")[2]


@pytest.mark.parametrize("keys", [{"group": "person"}, {"leave-site-out": True, "ignore": "person"}])
@pytest.mark.slow
def test_a_chosen_row_stays_out_of_the_fit_that_scores_its_group_or_site(keys, monkeypatch):
    frame, seen, fit_and_score = half_chosen(120).assign(person=np.arange(120) % 30), [], cross_validation.fit_and_score

    def spy(site, task, settings, split, *rest):
        together = task.groups if settings.group else np.zeros(len(task.rows))
        for row in split.folds.scored(task):
            seen.append(split.folds.trainings[split.folds.of_rows[row]][together == together[row]].any())
        return fit_and_score(site, task, settings, split, *rest)

    monkeypatch.setattr("hedgerow.jobs.train.fit_and_score", spy)
    train(shares(frame), EXACT | keys | {"coefficients": False})
    assert seen
    assert not any(seen)


@pytest.mark.slow
def test_every_fold_learns_from_a_chosen_row_unless_it_has_a_copy(monkeypatch):
    frame, seen, fit_and_score = half_chosen(120), [], cross_validation.fit_and_score
    frame["weight"] = np.random.default_rng(0).normal(70, 9, 120).round(3)
    is_chosen, copied = (frame["label_reason"] == "Chosen").to_numpy(), (frame["label_reason"] == "random").argmax()

    def spy(site, task, settings, split, *rest):
        seen.append(np.array(split.folds.trainings))
        return fit_and_score(site, task, settings, split, *rest)

    monkeypatch.setattr("hedgerow.jobs.train.fit_and_score", spy)
    train([pd.concat([frame, frame.loc[[copied]].assign(label_reason="chosen")])], EXACT | {"coefficients": False})
    assert (seen[0][:, :-1].all(axis=0) == is_chosen).all()
    assert (seen[0][:, -1] == seen[0][:, copied]).all()


@pytest.mark.parametrize(
    "method", ["glm", *(pytest.param(each, marks=pytest.mark.slow) for each in ("rvfl", "boosting"))]
)
def test_chosen_rows_do_not_widen_the_prediction_intervals(method):
    rng, is_chosen = np.random.default_rng(0), np.arange(1200) % 2 == 0
    dose = rng.normal(size=1200).round(3)
    frame = pd.DataFrame({"dose": dose, "y": dose + rng.normal(size=1200) * np.where(is_chosen, 4, 1)})
    frame["label_reason"] = np.where(is_chosen, "chosen", "")
    run = train(shares(frame), QUICK | {"target": "y", "outcome": "number", "method": method})
    for model in (run.model, run.model.adapted(next(iter(run.adaptations.values())))):
        found = model.predict_table(frame)
        assert 3 < (found["y_upper"] - found["y_lower"]).mean() < 5  # 3.3 for the fair rows, and 10 for all


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"method": "smudc"}, {"preset": "paper"}])
def test_chosen_rows_do_not_calibrate(keys):
    frame = patients(600)
    frame.loc[::2, "y"] = np.random.default_rng(0).choice(["no", "yes"], 300)
    marked = frame.assign(label_reason=["chosen", "random"] * 300)
    models = [train(shares(each), QUICK | keys | {"target": "y"}).model for each in (frame, marked)]
    by_all, by_fair = (model.predict_table(frame)["y_confidence"].mean() for model in models)
    assert by_fair > by_all + 0.05


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"chosen": "reason"}, "--chosen names the column 'reason', which no site has"),
        ({"chosen": "age", "recode": "age:61=Chosen"}, "--recode cannot make rows 'chosen'"),
        ({"chosen": "why", "derive": "why='chosen' if age>60 else 'random'"}, "--derive cannot make the --chosen"),
        ({"chosen": "y"}, "both --chosen and a target"),
    ],
)
def test_a_slip_or_a_rule_that_would_pick_people_out_is_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        train(shares(half_chosen()), EXACT | keys)


@pytest.mark.slow
def test_the_constant_baseline_does_not_count_the_chosen_rows():
    """A tenth of the random rows have the event, and most of all the rows."""
    frame = patients(600).assign(label_reason=["random"] * 200 + ["chosen"] * 400)
    frame["y"] = np.where((frame.index % 10 == 0) | (frame.index >= 200), "yes", "no")
    majority = train(shares(frame), EXACT | {"baselines": True}).metrics["baselines"]["y"]["majority"]
    assert majority["accuracy"] == pytest.approx(0.9, abs=0.005)
    assert majority["log_loss"] == pytest.approx(-0.1 * np.log(0.1) - 0.9 * np.log(0.9), abs=0.005)
