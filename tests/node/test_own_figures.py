"""A small or withheld site's own figures, looked for in the recorded messages and in the run folder."""

import json

import numpy as np
import pytest

from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.errors import BadInput
from hedgerow.jobs.results import ScoreSheet
from hedgerow.messages import from_content
from hedgerow.storage.records import split, unpack
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy
TRAIN = {"target": "y", "method": "glm", "folds": 2}


@pytest.fixture
def replies(wire):
    """Each site's replies, as named buffers."""
    log = {}

    def tap(message, context, answer):
        reply = answer(message, context)
        if "site" in context.node_config and not reply.has_error():
            log.setdefault(context.node_config["site"].replace("\\", "/").split("/")[-2], []).append(
                from_content(reply.content)
            )
        return reply

    wire(tap)
    return log


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    train([patients(seed=1)], TRAIN | QUICK).save(out := tmp_path_factory.mktemp("model") / "run")
    return {"job": "evaluate", "model": str(out), "target": "y", "method": "glm"}


def gathered(replies):
    """All that a site sent to be read by itself, and not added up."""
    return [each for parts in replies if "gather" in parts for each in unpack(parts["gather"])[1]]


def scores_sent(replies):
    return [each.scores["y"] for each in gathered(replies) if isinstance(each, ScoreSheet)]


def figures_sent(replies):
    """The gathered payloads that hold a number, and the count of rows left out."""

    def numeric(payload):
        return any(array.dtype.kind in "if" for array in split(payload, numbers_too=True)[1])

    return [*filter(numeric, gathered(replies)), *(parts for parts in replies if "rows-left-out" in parts)]


def with_labels(frame, **kept):
    """The frame with only so many labels of each class."""
    return frame.assign(y=frame["y"].where(frame.groupby("y").cumcount() < frame["y"].map(kept)))


def deploy(tmp_path, frames, config, policies=None):
    sites = site_configs(tmp_path, frames, policies, **{"evaluation-data": "data.csv"})
    return run_as_deployed(sites, config | ({} if "job" in config else {"out": str(tmp_path / "run")}))


@pytest.mark.parametrize("job", ["train", "evaluate"])
@pytest.mark.parametrize("others", [0, 20], ids=["one label", "one event"])
@pytest.mark.slow
def test_one_labelled_row_gives_away_neither_its_outcome_nor_its_risk(tmp_path, replies, saved, job, others):
    first, second, third, last = shares(patients(240), 4)
    # The last site has no event, so withholding it too would hide nothing.
    frames = [with_labels(first, yes=1, no=others), second, third, with_labels(last, yes=0, no=20)]
    metrics = deploy(tmp_path, frames, TRAIN if job == "train" else saved, {0: {"min-rows": 50}}).metrics
    assert scores_sent(replies["a"]) == []
    sent = [scores for site in replies.values() for scores in scores_sent(site)]
    assert sent
    rows, events = (metrics["scores"]["y"][key] - sum(each[key] for each in sent) for key in ("rows", "events"))
    assert min(events, rows - events) > 3
    if job == "train":
        assert json.loads((tmp_path / "run/metrics.json").read_text())["site_scores"]["a"] is None
        page = (tmp_path / "run/report.html").read_text("utf-8")
        assert "withheld: too few rows" in page
        assert "so that subtraction reveals no other site" in page


@pytest.mark.slow
def test_no_site_sends_a_model_of_its_own_or_its_adaptation(tmp_path, replies):
    deploy(tmp_path, shares(patients(180)), TRAIN | {"masking": False})
    for own in replies.values():
        assert scores_sent(own)
        assert not [each for each in gathered(own) if "GLMPredictor" in json.dumps(split(each)[0])]
        sent = b"".join(bytes(buffer) for parts in own for buffer in parts.values())
        assert not [name for name in (b"SiteCorrection", b"Adaptation", b"RVFLPredictor") if name in sent]


@pytest.mark.slow
def test_sites_with_too_few_rows_send_no_figure_and_do_not_cover_for_each_other(tmp_path, replies):
    frame = patients(122)
    deploy(tmp_path, [frame[:60], frame[60:120], frame[120:121], frame[121:]], TRAIN | {"job": "check"})
    assert [name for name in "abcd" if figures_sent(replies[name])] == ["a"]


def test_the_floor_counts_groups(tmp_path, replies):
    frame = patients(180).assign(patient=np.r_[np.arange(60) // 30, 2 + np.arange(120) // 2])
    deploy(tmp_path, [frame[:60], frame[60:120], frame[120:]], TRAIN | {"job": "check", "group": "patient"})
    assert [name for name in "abc" if figures_sent(replies[name])] == ["b"]


def test_a_policys_floor_holds_in_evaluate(tmp_path, replies, saved):
    frames = [with_labels(frame, yes=6, no=20) for frame in shares(patients(180))]
    with pytest.raises(BadInput, match="set min-category-count=10"):
        deploy(tmp_path, frames, saved, {0: {"min-category-count": 10}})
    assert not any(scores_sent(replies[name]) for name in "bc")


@pytest.mark.parametrize("job", ["train", "unmasked", "check", "evaluate"])
@pytest.mark.slow
def test_no_figure_of_a_withheld_site_is_on_the_wire_or_in_the_report(tmp_path, replies, saved, job):
    frames = shares(patients(180))
    frames[0] = frames[0].assign(age=57)
    frames[0] = frames[0].astype(str).T.assign(repeated=list(frames[0])).T  # a second header, which is left out
    config = {"train": TRAIN, "unmasked": TRAIN | {"masking": False}, "check": TRAIN | {"job": job}, "evaluate": saved}
    metrics = deploy(tmp_path, frames, config[job], {0: {"show-own-figures": False}}).metrics
    assert [name for name in "abc" if figures_sent(replies[name])] == ["b"]
    if job in ("train", "unmasked"):
        metrics = json.loads((tmp_path / "run/metrics.json").read_text())
        assert list(metrics["joining"]["y"]["sites"]) == ["b"]
        page = (tmp_path / "run/report.html").read_text("utf-8")
        assert "withheld by its policy" in page
        assert "always 57" not in page
    assert metrics["rows_left_out"] == {}
    assert [site["name"] for site in metrics["sites"] if site["bytes"]] == ["b"]
    assert [name for name, scores in metrics.get("site_scores", {"b": True}).items() if scores] == ["b"]
