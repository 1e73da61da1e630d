"""A small or withheld site's own figures, looked for in the recorded messages and in the run folder."""

import json

import numpy as np
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.storage.records import pack
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy
TRAIN = {"target": "y", "method": "glm", "folds": 2}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    train([patients(seed=1)], TRAIN | QUICK).save(out := tmp_path_factory.mktemp("model") / "run")
    return {"job": "evaluate", "model": str(out), "target": "y", "method": "glm"}


def sending_figures(messages):
    """The places of the sites that sent any figure of their own."""
    own = [each for each in messages.exchanges if each.release.kind == "own figures"]
    return sorted({place for each in own for place, term in each.terms.items() if term is not None})


def with_labels(frame, **kept):
    """The frame with only so many labels of each class."""
    return frame.assign(y=frame["y"].where(frame.groupby("y").cumcount() < frame["y"].map(kept)))


def deploy(tmp_path, frames, config, policies=None):
    sites = site_configs(tmp_path, frames, policies, **{"evaluation-data": "data.csv"})
    with recorded() as messages:
        run = run_as_deployed(sites, config | ({} if "job" in config else {"out": str(tmp_path / "run")}))
    return run.metrics, messages


def test_a_site_is_shown_by_its_size_whatever_its_outcomes_and_no_other_covers_for_it(saved):
    first, second, third, last = shares(patients(320), 4)
    frames = [
        with_labels(first, yes=9, no=10),
        with_labels(second, yes=1, no=20),
        with_labels(third, yes=0, no=20),
        last,
    ]
    metrics = run_job(frames, saved).metrics
    assert metrics["withheld"] == {"site-1": "few"}
    assert [bool(own) for own in metrics["site_scores"].values()] == [False, True, True, True]


@pytest.mark.slow
def test_the_total_less_the_other_sites_does_not_give_a_lone_rows_outcome(saved):
    first, second, third = shares(patients(180))
    left = {"yes": [], "no": []}
    for seed in range(8):
        outcome = ("yes", "no")[seed % 2]
        lone = first.assign(y=[outcome, *[None] * 59])
        metrics = run_job([lone, second, third], saved | {"seed": seed}).metrics
        sheets = [metrics, metrics["site_scores"]["site-2"], metrics["site_scores"]["site-3"]]
        total, *others = (
            each["scores"]["y"]["log_loss"] * rows for each, rows in zip(sheets, (121, 60, 60), strict=True)
        )
        left[outcome].append(total - sum(others))
    # One row's loss is at most 2 or so here, and is lost in what the subtraction leaves.
    assert min(np.std(each) for each in left.values()) > 2


@pytest.mark.slow
def test_no_site_sends_a_model_of_its_own_or_its_adaptation_and_its_own_report_is_exact(tmp_path):
    frames = shares(patients(183))
    metrics, messages = deploy(tmp_path, frames, TRAIN)
    assert sending_figures(messages) == [0, 1, 2]
    sent = b"".join(pack(term) for each in messages.exchanges for term in each.terms.values())
    assert not [name for name in (b"SiteCorrection", b"Adaptation", b"RVFLPredictor", b"GLMPredictor") if name in sent]
    at_home = json.loads(next(tmp_path.glob("a/work/runs/*/figures.json")).read_text())["scores"]["y"]
    assert (at_home["rows"], at_home["events"]) == (61, (frames[0]["y"] == "yes").sum())
    assert metrics["site_scores"]["a"]["scores"]["y"]["rows"] == 60


def test_the_floor_counts_groups(tmp_path):
    frame = patients(180).assign(patient=np.r_[np.arange(60) // 30, 2 + np.arange(120) // 2])
    keys = TRAIN | {"job": "check", "group": "patient"}
    assert sending_figures(deploy(tmp_path, [frame[:60], frame[60:120], frame[120:]], keys)[1]) == [1, 2]


def test_a_policys_floor_holds_in_evaluate(tmp_path, saved):
    with pytest.raises(BadInput, match="set min-category-count=10"):
        deploy(tmp_path, shares(patients(180)), saved, {0: {"min-category-count": 10}})


@pytest.mark.parametrize("job", ["train", "check", "evaluate"])
@pytest.mark.slow
def test_no_figure_of_a_withheld_site_is_on_the_wire_or_in_the_report(tmp_path, saved, job):
    frames = shares(patients(180))
    frames[0] = frames[0].assign(age=57)
    frames[0] = frames[0].astype(str).T.assign(repeated=list(frames[0])).T  # a second header, which is left out
    config = {"train": TRAIN, "check": TRAIN | {"job": job}, "evaluate": saved}
    metrics, messages = deploy(tmp_path, frames, config[job], {0: {"show-own-figures": False}})
    assert sending_figures(messages) == [1, 2]
    if job == "train":
        assert set(metrics["joining"]["y"]["sites"]) == {"b", "c"}
        page = (tmp_path / "run/report.html").read_text("utf-8")
        assert "withheld by its policy" in page
        assert "always 57" not in page
    assert (metrics["withheld"], metrics["rows_left_out"]) == ({"a": "policy"}, {})
    assert [site["name"] for site in metrics["sites"] if site["bytes"]] == ["b", "c"]
    assert metrics.get("site_scores", {}).get("a") is None
