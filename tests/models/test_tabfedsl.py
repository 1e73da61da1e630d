import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from hedgerow.data.encoding import input_columns
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import run_at_sites, run_job, train
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.site import Site
from hedgerow.models.tabfedsl import fit as tabfedsl
from hedgerow.models.tabfedsl import head as features
from hedgerow.models.tabfedsl import plan
from hedgerow.models.tabfedsl.autoencoder import Autoencoder, choose_hardware
from hedgerow.models.tabfedsl.encoder import BLANK, SubsetEncoder, encoder_inputs, input_order, noisy_views
from hedgerow.models.tabfedsl.fit import training as pretraining
from hedgerow.outcomes.task import Task, labels_of
from hedgerow.settings import resolve
from hedgerow.storage.records import pack

QUICK = {"method": "tabfedsl", "rounds": 1, "local-epochs": 1, "width": 12, "projection-width": 8}
QUICK |= {"folds": 0, "baselines": False, "precision": "float32"}


def table(rows=400, seed=0, noise=0.5):
    """Numbers with gaps and a category, all from two hidden causes, and targets of two and three classes."""
    generator = np.random.default_rng(seed)
    first, second = causes = generator.normal(size=(2, rows))
    numbers = causes.T @ [[1, 0, 1, -1, 2], [0, 1, 1, 1, -1]] + 0.2 * generator.normal(size=(rows, 5))
    frame = pd.DataFrame(numbers, columns=["x1", "x2", "x3", "x10", "x11"])
    return frame.assign(
        x3=frame["x3"].mask(generator.random(rows) < 0.1),
        kind=np.where(generator.random(rows) < 0.1, None, np.where(first > second, "a", "b")),
        two=np.where(first + noise * generator.normal(size=rows) > 0, "yes", "no"),
        three=np.array(["low", "mid", "top"])[np.digitize(second + noise * generator.normal(size=rows), [-0.5, 0.5])],
    )


def config(*targets, **keys):
    ignore = [name for name in ("two", "three") if name not in targets]
    return QUICK | {"target": list(targets), "ignore": ignore} | {k.replace("_", "-"): v for k, v in keys.items()}


def task_of(model, frame):
    read = model.table(frame)
    return Task(model.schema, rows_of(model.schema, read), labels_of(model.schema, read))


def accuracy(model, frame, target):
    classes = next(own.classes for own in model.schema.targets if own.name == target)
    return np.mean(np.array(classes)[model.probabilities(frame)[target].argmax(axis=1)] == frame[target])


@pytest.fixture(scope="module")
def model():
    return train([table()], config("two", "three", sites=3)).model


class Counting(Site):
    def __init__(self):
        super().__init__("counting")
        self.sizes = []

    def sum(self, release, payload):
        total = super().sum(release, payload)
        self.sizes.append(len(pack(total)))
        return total


@pytest.mark.parametrize("perturb", [pytest.param(False, marks=pytest.mark.extended), True])
def test_the_head_is_as_good_as_scikit_learns_on_the_pooled_features(perturb):
    frame, test = table(), table(2000, seed=1)
    model = train([frame], config("two", "three", sites=4, split="label-skew", perturb=perturb)).model
    known, unseen = (task_of(model, rows) for rows in (frame, test))
    pooled, fresh = (model.predictor.features.of(model.schema, task.rows) for task in (known, unseen))
    for number, found in enumerate(model.probabilities(test).values()):
        reference = LogisticRegression(max_iter=500).fit(pooled, known.labels[:, number]).predict_proba(fresh)
        truth = unseen.labels[:, number]
        assert log_loss(truth, found) < log_loss(truth, reference) + (0.06 if perturb else 0.02)


@pytest.mark.parametrize("exchanges", [8, 30])
def test_the_head_keeps_to_its_exchanges(model, exchanges):
    site = Counting()
    settings = resolve(config("two", "three", head_exchanges=exchanges, rounds=0))
    tabfedsl.fit(site, task_of(model, table()), settings, [np.ones(400, bool), np.arange(400) % 2 == 0])
    forecast = tabfedsl.cost(model.schema, settings, fits=2)
    assert forecast.rounds == exchanges
    assert len(site.sizes) <= 2 + 4 * (exchanges - 1)  # the means, the Gram matrix, and two fits of two targets


def test_what_the_head_sends_does_not_grow_with_the_rows(model):
    sizes = []
    for rows in (50, 400):
        task, site = task_of(model, table()[:rows]), Counting()
        tabfedsl.fit(site, task, resolve(config("two", "three", rounds=0)), [np.ones(rows, bool)])
        sizes.append(set(site.sizes))
    assert sizes[0] == sizes[1]


def test_a_fit_is_blind_to_labels_outside_its_mask_and_equal_at_all_sites(model):
    task, settings, mask = task_of(model, table()), resolve(config("two", "three")), np.arange(400) % 4 > 0

    def fits(labels):
        def at_site(site):
            own = slice(site.index * 200, site.index * 200 + 200)
            trainings = [np.ones(200, bool), mask[own]]
            return tabfedsl.fit(site, Task(task.schema, task.rows[own], labels[own]), settings, trainings)

        first, second = run_at_sites(at_site, 2, method="tabfedsl")
        assert pack(first) == pack(second)
        return [np.column_stack([score.weights for score in predictor.scores]) for predictor in first]

    honest, flipped = fits(task.labels), fits(np.where(mask[:, None], task.labels, task.labels == 0))
    assert np.abs(honest[0] - flipped[0]).max() > 0.1
    np.testing.assert_array_equal(honest[1], flipped[1])


def test_the_penalty_follows_the_noise_and_the_probabilities_are_calibrated():
    clean, test = table(noise=0), table(3000, seed=1, noise=0)
    model = train([clean], config("two", sites=2)).model
    assert log_loss(test["two"], model.probabilities(test)["two"]) < 0.22
    shuffled = clean.assign(two=np.random.default_rng(0).permutation(clean["two"]))
    model = train([shuffled], config("two", sites=2)).model
    assert log_loss(test["two"], model.probabilities(test)["two"]) < 0.71


@pytest.mark.slow
def test_unlabelled_and_tiny_sites_train_the_encoder_and_targets_are_labelled_apart():
    frame, test = table(600), table(1000, seed=1)
    sites = [frame[:200].assign(three=None), frame[200:400].assign(two=None), frame[400:401]]
    unlabelled = frame[401:].assign(two=None, three=None)
    keys = config("two", "three", folds=1)
    runs = [train([*sites, last], keys) for last in (unlabelled, unlabelled[::-1])]
    first, second = (run.model.predictor.features.encoder.layers[0][0] for run in runs)
    assert not np.array_equal(first, second)
    assert accuracy(runs[0].model, test, "two") > 0.8
    assert accuracy(runs[0].model, test, "three") > 0.6
    assert runs[0].metrics["scores"]["two"]["intervals"]["accuracy"][1] > 0.8


def test_a_fit_may_lack_a_class_or_every_label(model):
    task = task_of(model, table())
    three = [target.name for target in task.schema.targets].index("three")
    trainings = [task.labels[:, three] != 2, np.zeros(400, bool)]
    lacking, empty = tabfedsl.fit(Site.alone("a"), task, resolve(config("two", "three", rounds=0)), trainings)
    assert 0 < lacking.predict(task.schema, task.rows)[three][:, 2].mean() < 0.02
    counts = task.schema.targets[three].counts
    np.testing.assert_allclose(empty.predict(task.schema, task.rows)[three] - counts / counts.sum(), 0, atol=0.01)


def test_a_target_of_one_class_beside_another():
    frame = table().assign(three="same")
    assert (train([frame], config("two", "three")).model.probabilities(frame)["three"] == 1).all()


@pytest.mark.extended
def test_pretraining_beats_both_controls_when_labels_are_few(shared_data):
    frame = pd.read_csv(shared_data / "mnist-train.csv.gz", nrows=7000)
    frame = frame.iloc[:, [*range(0, 784, 3), 784]].astype({"label": str})
    keys = {"method": "tabfedsl", "target": "label", "sites": 2, "labelled": 0.04, "folds": 0, "baselines": False}
    trained, columns, untrained = (
        accuracy(
            train([frame[:5000]], keys | {"width": 256, "perturb": False, "centres": 0} | own).model,
            frame[5000:],
            "label",
        )
        for own in ({}, {"head": "columns"}, {"rounds": 0})
    )
    assert trained > max(columns, untrained) + 0.03


def test_fedavg_is_the_row_weighted_mean_of_the_sites_training(model):
    task, settings = task_of(model, table()), resolve(config("two", "three"))
    tasks = [Task(task.schema, task.rows[own], task.labels[own]) for own in (slice(300), slice(300, None))]
    together = run_at_sites(
        lambda site: pretraining.pretrain(site, tasks[site.index], settings), 2, method="tabfedsl", perturb=False
    )[0]
    apart = [pretraining.pretrain(Site("a", index), own, settings).layers[0][0] for index, own in enumerate(tasks)]
    np.testing.assert_allclose(together.layers[0][0], 0.75 * apart[0] + 0.25 * apart[1], atol=1e-6)


@pytest.mark.slow
def test_the_seed_fedprox_and_participation_each_reach_the_encoder():
    def weights(**keys):
        run = train([table(200)], config(sites=2, batch_size=10, **keys))
        return run.model.predictor.features.encoder.layers[0][0]

    start, plain = weights(rounds=0), weights()
    assert np.array_equal(plain, weights())
    assert not np.array_equal(plain, weights(seed=1))
    assert not np.array_equal(plain, weights(participation=0.5))
    assert np.linalg.norm(weights(proximal_mu=1000) - start) < 0.3 * np.linalg.norm(plain - start)


@pytest.mark.extended
@pytest.mark.privacy
def test_masking_changes_no_prediction():
    frame = table()
    plain, masked = (train([frame], config("three", sites=3, masking=on)).model for on in (False, True))
    np.testing.assert_allclose(plain.probabilities(frame)["three"], masked.probabilities(frame)["three"], atol=2e-3)


def test_encoding_afresh_gives_the_same_model_as_keeping_the_rows(model, monkeypatch):
    monkeypatch.setattr(pretraining, "MOST_KEPT_NUMBERS", 0)
    assert train([table()], config("two", "three", sites=3)).model.model_id == model.model_id


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("in_place", [False, True])
def test_numpy_embeds_as_torch_does(model, depth, in_place):
    task = task_of(model, table(20))
    recipe = plan.plan_encoder(task.schema, resolve(config(depth=depth, in_place=in_place, noise="none")))
    weights = recipe.initial_weights(0)
    network = Autoencoder(recipe, weights, np.random.default_rng(0), choose_hardware("cpu", "float32"))
    inputs = encoder_inputs(task.schema, task.rows, recipe.scaling, input_order(task.schema))
    views = torch.from_numpy(noisy_views(inputs, recipe, network.generator))
    expected = torch.stack([network.forward("encoder", view) for view in views]).mean(0)
    found = SubsetEncoder.of(task.schema, recipe, weights).embed(task.schema, task.rows)
    np.testing.assert_allclose(found, expected.detach(), atol=1e-6)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_noisy_training_and_embedding_read_the_same_centred_inputs(model, monkeypatch, preset):
    task, read = task_of(model, table()), []
    monkeypatch.setattr(Autoencoder, "train", lambda _, inputs, rows: read.append(inputs(np.arange(rows))) or 0.0)
    settings = resolve(config(preset=preset, noise="none", scaling="min-max"))
    encoder = pretraining.pretrain(Site("a"), task, settings)
    assert np.abs(read[0].mean(axis=0)).max() < 0.15
    recipe = plan.plan_encoder(task.schema, settings)
    network = Autoencoder(
        recipe, recipe.initial_weights(0), np.random.default_rng(0), choose_hardware("cpu", "float32")
    )
    views = torch.from_numpy(noisy_views(read[0], recipe, network.generator))
    expected = torch.stack([network.forward("encoder", view) for view in views]).mean(0)
    np.testing.assert_allclose(encoder.embed(task.schema, task.rows), expected, atol=1e-6)


def test_inputs_are_in_the_order_of_their_numbered_names(model):
    names = np.array(input_columns(model.schema))[input_order(model.schema)]
    assert list(dict.fromkeys(names)) == ["kind", "x1", "x2", "x3", "x10", "x11"]


def test_the_papers_inputs_end_with_the_numbers_and_keep_a_constant_columns_place():
    frame = table().rename(columns={"kind": "zone"}).assign(x4=7)
    model = train([frame], config("two", preset="paper")).model
    encoder, task = model.predictor.features.encoder, task_of(model, frame)
    names = np.where(encoder.order == BLANK, "blank", np.array(input_columns(model.schema))[encoder.order])
    assert list(dict.fromkeys(names)) == ["zone", "x1", "x2", "x3", "blank", "x10", "x11"]
    inputs = encoder_inputs(task.schema, task.rows, encoder.scaling, encoder.order)
    assert inputs.any(axis=0).tolist() == (names != "blank").tolist()
    assert np.unique(encoder.subsets).tolist() == list(range(len(names)))
    assert accuracy(model, table(1000, seed=1).rename(columns={"kind": "zone"}), "two") > 0.8


def test_log_scaling_runs_from_0_to_1_and_keeps_the_sign():
    frame = pd.DataFrame({"count": [-9, 0, 9, 99] * 10, "y": ["no", "yes"] * 20})
    model = train([frame], QUICK | {"target": "y", "scaling": "log", "perturb": False}).model
    inputs = encoder_inputs(model.schema, task_of(model, frame[:4]).rows, "log", input_order(model.schema))
    np.testing.assert_allclose(inputs[:, 0], [0, 1 / 3, 2 / 3, 1], atol=0.01)  # the range comes from a histogram


@pytest.mark.extended
def test_the_order_and_letter_case_of_the_columns_change_nothing(model):
    frame = table().rename(columns={"x2": "X2"}).iloc[:, ::-1]
    other = train([frame], config("two", "three", sites=3)).model
    np.testing.assert_allclose(other.probabilities(frame)["two"], model.probabilities(frame)["two"], atol=1e-6)


def test_a_table_wider_than_the_head_is_folded(monkeypatch):
    monkeypatch.setattr(features, "MOST_FEATURES", 6)
    model = train([table()], config("two", head="columns")).model
    assert model.predictor.features.width == 7
    assert accuracy(model, table(1000, seed=1), "two") > 0.8


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("columns", [["x1"], ["x1", "x2"], ["kind"]])
def test_a_narrow_table_gets_fewer_subsets(columns, preset):
    frame = table()[[*columns, "two"]]
    model = train([frame], config("two", preset=preset) | {"ignore": []}).model
    assert accuracy(model, frame, "two") > 0.65


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subsets": 12}, "too narrow for subsets=12"),
        ({"subsets": 1, "distance_loss": True}, "only one"),
        ({"contrastive_loss": True}, "set perturb=false"),
        ({"reconstruction_loss": False, "contrastive_loss": False}, "nothing to learn"),
        ({"subsets": 8, "batch_size": 2048, "perturb": False}, "Lower batch-size"),
        ({"sum": "dac"}, "exact sums"),
        ({"head_exchanges": 31}, "head-exchanges"),
        ({"head": "columns", "target": []}, "needs a target"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        train([table()], config("two", **keys))


def test_too_many_inputs_are_refused(monkeypatch):
    monkeypatch.setattr(plan, "MOST_INPUTS", 5)
    with pytest.raises(BadInput, match=r"9 inputs.*--ignore"):
        run_job([table()], config("two", job="check"))


def test_a_loss_that_turns_nan_names_the_site_and_the_way_out():
    with pytest.raises(RunFailed, match=r"(?s)'north'.*NaN.*learning-rate"):
        train({"north": table()}, config("two", learning_rate=1e9, depth=3))


def test_a_small_table_gets_few_rounds(model):
    assert tabfedsl.cost(model.schema, resolve({"method": "tabfedsl"}), fits=6).rounds <= 20


def test_the_description_says_what_ran():
    text = train(
        [table()], config("two", proximal_mu=0.5, noise="zero", distance_loss=False, perturb=False)
    ).model.predictor.describe()
    for words in ("FedProx (mu 0.5)", "zero noise", "reconstruction + contrastive loss", "the evidence"):
        assert words in text
