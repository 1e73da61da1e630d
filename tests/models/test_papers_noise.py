"""The noise of the papers' methods: what it hides, and that it leaves a model worth having."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import run_at_sites, train
from hedgerow.exchange.clipping import Clipping, cover, flattened
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site, evaluated
from hedgerow.models.base import learner_of
from hedgerow.models.tabfedsl.encoder import encoder_inputs, input_order
from hedgerow.models.tabfedsl.fit.training import pretrain
from hedgerow.models.tabfedsl.plan import plan_encoder
from hedgerow.outcomes.task import Task, task_of
from hedgerow.settings import resolve
from hedgerow.storage.records import split
from tests.support import QUICK, patients, shares

pytestmark = pytest.mark.privacy


@pytest.fixture(scope="module")
def some_patients():
    model = train([patients(120)], {"method": "tabfedsl", "rounds": 0, "target": "y"} | QUICK).model
    return task_of(model.schema, model.table(patients(120)))


def test_the_covers_hide_each_sites_term_and_cancel():
    release = Release("term", "moments", per_row=1)
    covers = np.array(run_at_sites(lambda site: cover(site, release, np.full(500, float(site.index))), 3))
    assert covers.std(axis=1).min() > 4 * release.noise
    np.testing.assert_allclose(covers.sum(axis=0), 0, atol=1e-6)


def test_a_large_group_counts_as_an_average_one():
    groups = np.repeat(np.arange(101), [2] * 100 + [200])
    (clipping,) = run_at_sites(lambda site: Clipping.agree(site, groups, 400, grouped=True), 1)
    assert clipping.person_rows == pytest.approx(4, rel=0.1)
    assert clipping.shares[:200].min() == 1
    assert clipping.shares[200:].sum() == pytest.approx(clipping.person_rows)
    assert clipping.of_entries("sum", 1).per_row == clipping.person_rows


class Listener(Site):
    """Keeps its own terms. Given the terms of another run, it takes those as the totals, and so asks the same again."""

    def __init__(self, totals=None):
        super().__init__("a", perturbation=Perturbation(b"seed", rehearsed=True))
        self.terms, self.totals = [], totals

    def perturbed(self, release, term, draw=""):
        return self._exchange("sum", release, term)

    def fedavg(self, release, start, train, **plan):
        return start()

    def _exchange(self, route, release, payload):
        self.terms.append((release, evaluated(payload)))
        return (self.totals or self.terms)[len(self.terms) - 1][1]


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "rvfl", "preset": "paper", "layers": 1, "admm-steps": 2},
        {"method": "rvfl", "preset": "paper", "solver": "exact", "sum": "tree", "layers": 0},
        {"method": "smudc", "steps": 2},
        {"method": "smudc", "steps": 2, "preset": "paper"},
        {"method": "tabfedsl", "width": 4, "head-exchanges": 8, "centres": 32},
    ],
    ids=str,
)
def test_a_group_adds_no_more_for_having_more_rows(keys, some_patients):
    def listen(repeats, totals=None):
        places = np.r_[np.arange(1, 120), np.zeros(repeats, int)]
        task = Task(some_patients.schema, some_patients.rows[places], some_patients.labels[places], places.astype("u8"))
        site, settings = Listener(totals), resolve({"target": "y", "group": "person"} | keys)
        learner_of(settings.method).fit(site, task, settings, [np.ones(len(places), bool)])
        return site.terms

    few = listen(10)
    working = [(release, own, other) for (release, own), (_, other) in zip(few, listen(500, few), strict=True)]
    assert len(working) > 3
    for release, *terms in working:
        for own, other in zip(*(split(term, numbers_too=True)[1] for term in terms), strict=True):
            np.testing.assert_allclose(own, other, atol=1e-3, err_msg=release.tag)


def test_one_row_does_not_stand_out_of_a_noisy_gram_matrix():
    row, rng = np.ones(64) / 8, np.random.default_rng(0)
    noise = Clipping(1.5, 1.0, np.ones(1)).of_products("Gram matrix", 1.0, 64).noise
    eigenvalues, vectors = np.linalg.eigh(flattened(np.outer(row, row) + noise * rng.normal(size=(64, 64)), noise))
    assert eigenvalues.min() > 0
    assert (vectors[:, -1] @ row) ** 2 < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"method": "rvfl", "preset": "paper", "layers": 1, "admm-steps": 25},
        {"method": "rvfl", "preset": "paper", "solver": "exact", "sum": "tree"},
        {"method": "rvfl", "penalty": 1, "group": "person"},
    ],
    ids=["admm", "sums", "groups"],
)
def test_the_papers_rvfl_learns_through_the_noise(keys):
    frame, test = patients(600), patients(1000, 1)
    frame = frame.assign(person=np.arange(600) % 300) if "group" in keys else frame
    model = train(shares(frame), QUICK | {"target": "y"} | keys).model
    assert (model.predict(test) == test["y"]).mean() > 0.8


class CraftingCoordinator(Site):
    """Sends weights of its own for one round, and keeps the update and the loss."""

    def fedavg(self, release, start, train, **plan):
        trained, self.loss = train(self.crafted, 1, 0.0)
        self.update = trained - self.crafted
        return trained


def flags_read_by_crafted_weights(model, frame, perturbation, seed):
    """Only one row of the site has the first flag. A unit for that flag alone rebuilds that row, and nothing else."""
    keys = {"method": "tabfedsl", "rounds": 1, "local-epochs": 1, "subsets": 1, "width": 4, "noise": "none"}
    settings = resolve(keys | {"learning-rate": 1e-9, "batch-size": 2048, "precision": "float32", "seed": seed})
    target = frame.index[frame["flag00"] == 1][seed]
    task = task_of(model.schema, model.table(frame[(frame["flag00"] == 0) | (frame.index == target)]))
    recipe = plan_encoder(task.schema, settings)
    inputs = encoder_inputs(task.schema, task.rows, recipe.scaling, input_order(task.schema))
    encoder, decoder = np.zeros((recipe.inputs + 1, 4)), np.zeros((5, recipe.inputs))
    encoder[0], decoder[-1] = 1000, 0.5
    site = CraftingCoordinator("a", perturbation=perturbation)
    site.crafted = np.concatenate([encoder.ravel(), decoder.ravel()], dtype=np.float32)
    pretrain(site, task, settings)
    read = site.update[encoder.size :].reshape(decoder.shape)[:-1].sum(axis=0) > 0
    return read == (inputs[inputs[:, 0].argmax()] > 0.5)


def test_crafted_weights_read_a_row_only_without_the_noise():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 30))).rename(columns="flag{:02}".format)
    model = train([frame], {"method": "tabfedsl", "rounds": 0, "perturb": False} | QUICK).model
    exact, noisy = (
        np.array([flags_read_by_crafted_weights(model, frame, perturbation, seed) for seed in range(10)])
        for perturbation in (None, Perturbation(b"secret"))
    )
    assert exact.all()
    assert not noisy.all(axis=1).any()
    assert noisy.mean() < 0.75


def test_a_row_cannot_be_written_into_the_loss():
    model = train([patients()], {"method": "tabfedsl", "rounds": 0, "target": "y"} | QUICK).model
    task, settings = task_of(model.schema, model.table(patients())), resolve({"method": "tabfedsl", "rounds": 1})
    losses = []
    for perturbation in (None, Perturbation(b"secret")):
        site = CraftingCoordinator("a", perturbation=perturbation)
        site.crafted = 100 * plan_encoder(task.schema, settings).initial_weights(0)
        pretrain(site, task, settings)
        losses.append(site.loss)
    assert losses[0] > 1000 > 20 > losses[1]
