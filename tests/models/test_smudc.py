"""dSMUDC as a method: its solvers, its use of labels, and what leaves a site."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks.datasets import hospitals
from hedgerow.data.splits import hide_labels
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.models.smudc import fit as smudc
from hedgerow.outcomes.task import task_of
from hedgerow.run_folder import load
from hedgerow.settings import resolve
from tests.support import QUICK, patients, shares

BASE = QUICK | {"method": "smudc", "target": "y", "min-category-count": 1}
NEWTON = BASE | {"solver": "newton"}
DIFFUSION = BASE | {"solver": "diffusion"}
EXACT = {"perturb": False}
BOTH = {"target": ["y", "old"]}
PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])


def two_targets(rows=150, seed=0):
    """Three grades and a binary target, labelled on different rows."""
    frame = patients(rows, seed, classes=3)
    frame["old"] = np.where(frame["age"] + 10 * frame["dose"] > 55, "old", "young")
    return frame.assign(y=frame["y"].where(frame.index % 4 > 0), old=frame["old"].where(frame.index % 5 > 1))


def chances(run, frame):
    return np.hstack(list(run.model.probabilities(frame).values()))


def accuracy(run, frame, target="y"):
    classes = np.array(next(own.classes for own in run.model.schema.targets if own.name == target))
    right = classes[run.model.probabilities(frame)[target].argmax(axis=1)] == frame[target]
    return right[frame[target].notna()].mean()


def exchanges(run):
    return [entry["what"] for entry in run.metrics["traffic"]]


@pytest.fixture(scope="module")
def pooled():
    return train([two_targets()], NEWTON | BOTH | EXACT | {"noise-level": 0.1, "steps": 30})


@PRESETS
@pytest.mark.parametrize("classes", [pytest.param(2, marks=pytest.mark.extended), 3])
@pytest.mark.slow
def test_it_learns_by_diffusion(preset, classes):
    hops = {"steps": 60} if preset == "paper" else {}
    run = train(shares(patients(classes=classes), 2), DIFFUSION | hops | {"preset": preset})
    assert accuracy(run, patients(500, 1, classes)) > {2: 0.85, 3: 0.7}[classes]
    assert "hops of diffusion" in run.model.predictor.describe()


@pytest.mark.parametrize("perturb", [pytest.param(False, marks=pytest.mark.extended), True])
def test_summed_steps_give_the_pooled_model_however_the_rows_are_split(perturb):
    keys = NEWTON | BOTH | {"noise-level": 0.1, "perturb": perturb}
    pooled = train([two_targets()], keys)
    frame = two_targets().sort_values("y")  # so that one site has one class, and another no label of y
    sites = [frame.iloc[:20], frame.iloc[20:130], frame.iloc[130:]]
    run = train(sites, keys)
    np.testing.assert_allclose(run.model.predictor.weights, pooled.model.predictor.weights, atol=1e-4)
    np.testing.assert_allclose(chances(run, frame), chances(pooled, frame), atol=1e-4)
    assert min(accuracy(run, two_targets(300, 1), target) for target in BOTH["target"]) > (0.68 if perturb else 0.75)


@pytest.mark.slow
@pytest.mark.parametrize(
    "topology",
    [pytest.param("ring", marks=pytest.mark.extended), "star", pytest.param("complete", marks=pytest.mark.extended)],
)
def test_diffusion_reaches_the_same_optimum_from_a_skewed_split(pooled, topology):
    keys = {"noise-level": 0.1, "steps": 120, "sites": 4, "split": "label-skew", "topology": topology}
    run = train([two_targets()], DIFFUSION | BOTH | EXACT | keys)
    np.testing.assert_allclose(chances(run, two_targets()), chances(pooled, two_targets()), atol=0.01)
    assert exchanges(run).count("weights") == 120


@pytest.mark.extended
def test_the_solvers_agree_on_four_hospitals_with_many_missing_cells(shared_data):
    sites, keys = hospitals(shared_data), {"target": "num", "centres": 8, "penalty": 1, "steps": 120}
    diffused, stepped = (
        chances(train(sites, own | EXACT | keys), pd.concat(sites.values())) for own in (DIFFUSION, NEWTON)
    )
    np.testing.assert_allclose(diffused, stepped, atol=0.02)


@pytest.mark.extended
def test_the_papers_diffusion_and_newton_steps_share_an_optimum():
    keys = BASE | BOTH | EXACT | {"preset": "paper", "noise-level": 0.2, "penalty": 0.1}
    diffused = train([two_targets()], keys | {"steps": 500})
    stepped = train(shares(two_targets()), keys | {"solver": "newton", "steps": 80, "masking": True})
    np.testing.assert_allclose(diffused.model.predictor.weights, stepped.model.predictor.weights, atol=1e-3)


def papers_weights(**keys):
    keys = {"preset": "paper", "steps": 60, "centres": 5} | keys
    return train([patients(90)], NEWTON | EXACT | keys).model.predictor.weights


@pytest.mark.extended
def test_scaling_all_five_of_the_papers_weights_alike_changes_nothing():
    keys = {"label-weight": 2, "confidence-weight": 0.5, "loss-weight": 1, "penalty": 0.02, "bias-penalty": 0.1}
    tripled = {key: 3 * value for key, value in keys.items()}
    np.testing.assert_allclose(papers_weights(**tripled), wanted := papers_weights(**keys), atol=1e-7)
    for key in keys:
        assert np.abs(papers_weights(**keys | {key: tripled[key]}) - wanted).max() > 1e-4, key


def test_the_bias_penalty_holds_the_bias_alone():
    weights = papers_weights(**{"bias-penalty": 1e4})
    assert abs(weights[-1, 0]) < 1e-4 < 0.1 < np.abs(weights[:-1]).max()


@pytest.mark.extended
def test_the_papers_diffusion_finds_the_optimum_of_a_steep_loss():
    keys = {"steepness": 3, "penalty": 1}
    steep = papers_weights(**keys)
    np.testing.assert_allclose(papers_weights(**keys, solver="diffusion", steps=200), steep, atol=0.003)
    assert np.abs(papers_weights(penalty=1) - steep).max() > 0.01


@pytest.mark.parametrize("key", ["label-weight", "loss-weight", "bias-penalty", "steepness"])
def test_a_key_of_the_papers_objective_needs_its_preset(key):
    with pytest.raises(BadInput, match=f"Set preset=paper, or leave {key} unset"):
        resolve(BASE | {key: 1})


@PRESETS
def test_the_number_of_scales_is_saved_with_the_model(tmp_path, preset):
    run = train([patients()], NEWTON | {"preset": preset, "scales": 2, "noise-level": 0.1})
    run.save(tmp_path / "run")
    model = load(tmp_path / "run")
    assert model.predictor.feature_map.scales == 2
    assert "at 2 scales" in model.predictor.describe()
    assert (model.predict(patients(500, 1)) == patients(500, 1)["y"]).mean() > 0.8


@pytest.mark.slow
def test_the_default_takes_few_rounds_and_masking_changes_nothing():
    plain, masked = (train(shares(two_targets()), BASE | BOTH | {"masking": on}) for on in (False, True))
    assert "weights" not in exchanges(masked)
    assert masked.metrics["rounds"] <= 28
    np.testing.assert_allclose(chances(masked, two_targets()), chances(plain, two_targets()), atol=1e-4)


def task_and_settings(run, **keys):
    (table,) = run.tables.values()
    return task_of(run.model.schema, table), resolve(NEWTON | BOTH | keys)


@PRESETS
def test_a_fit_sees_only_its_own_labels(pooled, preset):
    task, settings = task_and_settings(pooled, preset=preset)
    training = np.arange(len(task.rows)) % 3 > 0
    lacking = training & (task.labels[:, 0] != 1)
    trainings = [np.ones_like(training), training, lacking, np.zeros_like(training)]
    whole, part, without_class, blind = smudc.fit(Site.alone("a"), task, settings, trainings)
    altered = replace(task, labels=np.where(training[:, None], task.labels, 0))
    (again,) = smudc.fit(Site.alone("a"), altered, settings, [training])

    def found(predictor):
        return np.hstack(predictor.probabilities(task.schema, task.rows))

    np.testing.assert_allclose(found(again), found(part), atol=1e-6)
    assert np.abs(found(whole) - found(part)).max() > 0.01
    assert found(without_class)[:, 1].max() < 0.05
    np.testing.assert_allclose(np.sort(found(blind)[0]), [1 / 3] * 3 + [1 / 2] * 2)


def test_the_same_sums_are_taken_with_and_without_noise():
    noisy, exact = (exchanges(train([patients(150)], BASE | {"perturb": perturb})) for perturb in (True, False))
    assert noisy[-16:] == exact[-16:]
    assert "class sums" in ", ".join(noisy[-16:])


@pytest.mark.parametrize(
    ("preset", "perturb", "error"), [("default", True, 0.1), ("paper", False, 0.1), ("paper", True, 0.2)]
)
def test_probabilities_are_calibrated(preset, perturb, error):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4600, 4))
    truth = 1 / (1 + np.exp(1 - 1.5 * values[:, 0]))
    frame = pd.DataFrame(values, columns=list("abcd")).assign(y=(rng.random(len(truth)) < truth).astype(int))
    found = train([frame[:600]], NEWTON | {"preset": preset, "centres": 20, "perturb": perturb}).model.probabilities(
        frame[600:]
    )["y"][:, 1]
    for tenth in np.array_split(np.argsort(found), 10):
        assert found[tenth].mean() == pytest.approx(truth[600:][tenth].mean(), abs=error)


def test_repeated_visits_do_not_make_it_sure_of_noise():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(160, 12))).add_prefix("x").assign(y=rng.integers(0, 2, 160), id=range(160))
    visits = people[:60].loc[np.repeat(range(60), 4)]
    visits.iloc[:, :12] += 0.05 * rng.normal(size=(240, 12))  # exact copies would count as one person anyway
    grouped, plain = train([visits], NEWTON | {"group": "id"}), train([visits.drop(columns="id")], NEWTON | EXACT)
    assert chances(grouped, people[60:]).max(axis=1).mean() < 0.7 < chances(plain, people[60:]).max(axis=1).mean()


@pytest.mark.slow
def test_unlabelled_digits_cut_the_error():
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    frame = pixels.assign(y=digits.astype(str)).sample(frac=1, random_state=7)
    training, test = frame[:1200], frame[1200:]
    training = training.assign(y=training["y"].mask(hide_labels(training["y"].to_numpy(), 0.1, 7)))
    helped, alone = (1 - accuracy(train([rows], NEWTON), test) for rows in (training, training.dropna()))
    assert helped < 0.85 * alone


@PRESETS
@pytest.mark.parametrize("columns", [["ward"], pytest.param(["dose"], marks=pytest.mark.extended)])
def test_a_handful_of_rows_and_one_column(preset, columns):
    frame = patients(7)[[*columns, "y"]]
    found = chances(train(shares(frame, 2), NEWTON | {"preset": preset}), frame)
    np.testing.assert_allclose(found.sum(axis=1), 1)


@PRESETS
def test_a_target_with_one_class_is_certain_beside_another(preset):
    run = train([patients(150).assign(old="never")], NEWTON | BOTH | {"preset": preset})
    assert run.model.probabilities(patients(9))["old"].tolist() == [[1.0]] * 9
    assert accuracy(run, patients(200, 1)) > 0.7


def test_a_lone_target_with_one_class_is_refused():
    with pytest.raises(BadInput, match=r"'y'.*class"):
        train([patients(30).assign(y="no")], NEWTON)


def test_too_many_classes_or_pairs_are_refused():
    frame = patients(620)
    with pytest.raises(BadInput, match="'y' has 31 classes, or 465 pairs"):
        train([frame.assign(y=[f"c{row % 31}" for row in range(620)])], NEWTON)
    targets = {f"t{number}": [f"c{row % 30}" for row in range(620)] for number in range(5)}
    with pytest.raises(BadInput, match="2,175 pairs of classes in all"):
        train([frame.assign(**targets)], NEWTON | {"target": list(targets)})


@pytest.mark.extended
def test_the_most_classes_are_learned():
    rng, classes = np.random.default_rng(0), np.arange(600) % 30
    values = 3 * rng.normal(size=(30, 8))[classes] + rng.normal(size=(600, 8))
    frame = pd.DataFrame(values).add_prefix("x").assign(y=[f"c{label}" for label in classes])
    assert accuracy(train([frame[:300]], NEWTON), frame[300:]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"solver": "diffusion"}, {"preset": "paper", "steps": 20}])
def test_the_forecast_is_near_the_cost(keys):
    sites, keys = shares(two_targets(), 2), BASE | BOTH | keys
    forecast, run = run_job(sites, keys | {"job": "check"}).metrics["forecast"], train(sites, keys)
    assert forecast["rounds"] == pytest.approx(run.metrics["rounds"], rel=0.35)
    assert 0.3 < forecast["bytes_per_site"] / run.metrics["bytes_per_site"] < 3


@pytest.mark.slow
@PRESETS
def test_folds_are_scored_and_the_saved_model_is_whole(tmp_path, preset):
    keys = NEWTON | BOTH | {"preset": preset}
    run = train([two_targets(400)], keys | {"folds": 3})
    run.save(tmp_path / "run")
    assert min(run.metrics["scores"][target]["accuracy"] for target in BOTH["target"]) > 0.65
    keys |= EXACT  # the noise allows for the folds, so it is larger with them
    scored, unscored = (train([two_targets()], keys | {"folds": folds}) for folds in (1, 0))
    np.testing.assert_allclose(chances(scored, two_targets()), chances(unscored, two_targets()), atol=1e-6)
    saved = np.hstack(list(load(tmp_path / "run").probabilities(two_targets()).values()))
    np.testing.assert_allclose(saved, chances(run, two_targets()), atol=1e-6)


@pytest.mark.extended
@pytest.mark.flower
def test_flwr_run_trains_the_same_model_as_the_embedded_engine(tmp_path):
    frame, files = two_targets().assign(dose_sd=0.2), [tmp_path / f"{name}.csv" for name in ("north", "south", "east")]
    for file, own in zip(files, shares(frame), strict=True):
        own.to_csv(file, index=False)
    flags = "--target y --target old --method smudc --sd-suffix _sd --folds 1 --topology star --set sd=age=2"
    command = [sys.executable, "-m", "hedgerow", "train", *files, *flags.split(), "--engine", "flower"]
    done = subprocess.run([*command, "--out", tmp_path / "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    embedded = train(
        files, BOTH | {"method": "smudc", "sd-suffix": "_sd", "folds": 1, "topology": "star", "sd": "age=2"}
    )
    found = np.hstack(list(load(tmp_path / "run").probabilities(frame).values()))
    np.testing.assert_allclose(found, chances(embedded, frame), atol=1e-6)
    assert json.loads((tmp_path / "run" / "metrics.json").read_bytes())["rounds"] == embedded.metrics["rounds"]
