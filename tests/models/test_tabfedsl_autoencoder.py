from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from torch import nn

from hedgerow.errors import BadInput
from hedgerow.models.tabfedsl.autoencoder import Autoencoder, choose_hardware, projection_losses, reconstruction_loss
from hedgerow.models.tabfedsl.encoder import noisy_views
from hedgerow.models.tabfedsl.recipe import ADULT, MNIST, default_recipe, paper_recipe

SMALL = replace(
    default_recipe(11, 1000), in_place=False, width=16, projection_width=8, subsets=3, batch_size=8, local_epochs=1
)
SINGLE = choose_hardware("cpu", "float32")


def looped_reconstruction(rebuilt, clean):
    return torch.stack([(row - clean[i]).square().sum() for view in rebuilt for i, row in enumerate(view)]).mean()


def looped_distance(projections):
    pairs = combinations(projections, 2)
    return torch.stack([(u - v).square().sum() for a, b in pairs for u, v in zip(a, b, strict=True)]).mean()


def looped_contrastive(projections, temperature):
    costs = []
    for a, b in combinations(projections, 2):
        both = [*a, *b]
        for i, anchor in enumerate(both):
            affinities = [(torch.cosine_similarity(anchor, other, dim=0) / temperature).exp() for other in both]
            positive = affinities[(i + len(a)) % len(both)]
            costs.append(-(positive / sum(affinities[:i] + affinities[i + 1 :])).log())
    return torch.stack(costs).mean()


def network(recipe, hardware=SINGLE, mu=0.0):
    return Autoencoder(recipe, recipe.initial_weights(0), np.random.default_rng(0), hardware, mu)


def table(rows, columns=11):
    generator = np.random.default_rng(1)
    return (generator.random((rows, 2)) @ generator.random((2, columns))).astype(np.float32)


@pytest.mark.parametrize(("subsets", "rows"), [(2, 5), (4, 3), (3, 1)])
@pytest.mark.parametrize("loss", ["reconstruction", "distance", "contrastive", "coldest contrastive", "both"])
def test_each_loss_and_its_gradient_match_a_plain_loop(loss, subsets, rows):
    generator = torch.Generator().manual_seed(0)
    values, clean = torch.randn(subsets, rows, 6, generator=generator), torch.randn(rows, 6, generator=generator)
    exact = values.double().requires_grad_()
    (value, gradient), plain = {
        "reconstruction": lambda: (reconstruction_loss(values, clean), looped_reconstruction(exact, clean)),
        "distance": lambda: (projection_losses(values, None, True), looped_distance(exact)),
        "contrastive": lambda: (projection_losses(values, 0.1, False), looped_contrastive(exact, 0.1)),
        "coldest contrastive": lambda: (projection_losses(values, 0.02, False), looped_contrastive(exact, 0.02)),
        "both": lambda: (
            projection_losses(values, 0.1, True),
            looped_contrastive(exact, 0.1) + looped_distance(nn.functional.normalize(exact, dim=2)),
        ),
    }[loss]()
    torch.testing.assert_close(value.sum().double(), plain.detach(), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradient.double(), torch.autograd.grad(plain, exact)[0], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("overlap", [0, 0.25, 0.75, 1])
def test_every_input_is_in_a_subset(overlap):
    for inputs in range(1, 40):
        for subsets in range(1, min(inputs, 16) + 1):
            columns = replace(SMALL, inputs=inputs, subsets=subsets, overlap=overlap).subset_columns
            assert len(columns) == subsets
            assert np.unique(columns).tolist() == list(range(inputs))


def test_the_published_subsets_and_layers():
    assert MNIST.subset_columns[:, [0, -1]].tolist() == [[0, 342], [49, 391], [245, 587], [441, 783]]
    assert ADULT.layers["encoder"] == [(26, 1024), (1024, 1024)]
    assert ADULT.layers["decoder"] == [(1024, 1024), (1024, 105)]
    assert [paper_recipe(inputs).subsets for inputs in (10, 108, 276, 717, 5000)] == [5, 5, 7, 4, 4]


@pytest.mark.parametrize("noise", ["gaussian", "swap", "zero"])
def test_noise_changes_its_share_of_cells_in_its_own_way(noise):
    batch = 1 + np.arange(2000 * 11, dtype=np.float32).reshape(2000, 11)
    recipe, before = replace(SMALL, noise=noise, noise_share=0.3, noise_sd=2.0), batch.copy()
    clean = batch[:, recipe.subset_columns].transpose(1, 0, 2)
    views = noisy_views(batch, recipe, np.random.default_rng(0))
    changed = views != clean
    assert changed.mean() == pytest.approx(0.3, abs=0.01)
    assert np.array_equal(batch, before)
    if noise == "gaussian":
        assert (views - clean)[changed].std() == pytest.approx(2.0, rel=0.03)
    elif noise == "swap":
        assert np.array_equal(views % 11, clean % 11)
        assert views[changed].mean() == pytest.approx(batch.mean(), rel=0.03)
    else:
        assert not views[changed].any()


def test_views_in_place_are_the_same_subsets_at_their_own_columns():
    packed, placed = (
        noisy_views(table(9), replace(SMALL, in_place=in_place), np.random.default_rng(0)) for in_place in (False, True)
    )
    for subset, view, columns in zip(packed, placed, SMALL.subset_columns, strict=True):
        assert np.array_equal(view[:, columns], subset)
        assert not np.delete(view, columns, axis=1).any()


@pytest.mark.parametrize(
    ("changes", "mu"),
    [({}, 0), ({"depth": 2}, 5.0), ({"contrastive_loss": False}, 0), ({"reconstruction_loss": False}, 0)],
)
def test_steps_match_a_textbook_network_fed_one_subset_at_a_time(changes, mu):
    recipe, batch = replace(SMALL, noise="none", **changes), table(5)
    ours, parts = network(recipe, mu=mu), {}
    for part, layers in ours.parts.items():
        modules = []
        for matrix, bias in ((layer.weights[:-1], layer.weights[-1]) for layer in layers):
            modules += [nn.Linear(*matrix.shape), nn.LeakyReLU()]
            modules[-2].load_state_dict({"weight": matrix.T, "bias": bias})
        parts[part] = nn.Sequential(*(modules if (part, recipe.depth) == ("encoder", 1) else modules[:-1]))
    parameters = list(nn.ModuleDict(parts).parameters())
    received, clean = [parameter.detach().clone() for parameter in parameters], torch.from_numpy(batch)
    moments = [(torch.zeros_like(parameter), torch.zeros_like(parameter)) for parameter in parameters]
    for step in range(1, 5):
        embeddings = [parts["encoder"](clean[:, columns]) for columns in recipe.subset_columns]
        projections = [parts["projection"](embedding) for embedding in embeddings]
        if recipe.contrastive_loss:
            projections = [nn.functional.normalize(projection) for projection in projections]
        loss = looped_distance(projections)
        if recipe.contrastive_loss:
            loss = loss + looped_contrastive(projections, recipe.temperature)
        if recipe.reconstruction_loss:
            loss = loss + looped_reconstruction([parts["decoder"](embedding) for embedding in embeddings], clean)
        assert float(ours.step(batch)) == pytest.approx(loss.item(), rel=2e-4)
        drift = sum((now - then).square().sum() for now, then in zip(parameters, received, strict=True))
        gradients = torch.autograd.grad(loss + mu / 2 * drift, parameters)
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient**2, 0.001)
            update = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
            parameter.data -= recipe.learning_rate * (update + 0.01 * parameter.data)


@pytest.mark.parametrize("rows", [1, 3, 8, 9, 17])
def test_an_epoch_trains_on_every_row_once(rows):
    inputs, batches = table(rows), []
    loss = network(SMALL).train(lambda batch: batches.append(batch) or inputs[batch], rows)
    assert np.isfinite(loss)
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert min(map(len, batches)) >= min(rows, 4)
    assert max(map(len, batches)) <= SMALL.batch_size


def test_bfloat16_learns_as_float32_does():
    recipe, inputs = replace(SMALL, batch_size=50, dropout=0.2), table(500)
    curves = []
    for precision in ("float32", "bfloat16"):
        own = network(recipe, choose_hardware("cpu", precision))
        curves.append([own.train(inputs.__getitem__, len(inputs)) for _ in range(5)])
        assert own.working.dtype == getattr(torch, precision)
    assert curves[0][-1] < 0.7 * curves[0][0]
    np.testing.assert_allclose(*curves, rtol=0.03)


def test_the_gradient_under_noise_and_dropout_matches_finite_differences():
    recipe, batch = replace(SMALL, depth=2, dropout=0.3, in_place=True, contrastive_loss=False), table(6)
    ours = network(recipe, (torch.device("cpu"), torch.float64))
    views, start = noisy_views(batch, recipe, ours.generator), ours.working.clone()
    direction = torch.randn(len(start), generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def loss(distance):
        ours.generator = np.random.default_rng(1)
        ours.working.copy_(start + distance * direction)
        return float(ours.differentiate(batch, views).sum())

    slope = (loss(1e-4) - loss(-1e-4)) / 2e-4
    loss(0)
    assert float(ours.working_gradient @ direction) == pytest.approx(slope, rel=0.01)


def test_dropout_keeps_the_mean():
    ones = torch.ones(20_000, SMALL.subset_columns.shape[1])
    dropped, whole = (network(replace(SMALL, dropout=share)).forward("encoder", ones) for share in (0.2, 0))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.2, abs=0.01)
    torch.testing.assert_close(dropped.mean(0), whole[0], rtol=0.02, atol=0)


@pytest.mark.parametrize(("capabilities", "expected"), [({"avx2": True}, "float32"), ({"amx_bf16": True}, "bfloat16")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_hardware("cpu", "auto")[1] == getattr(torch, expected)


def test_asking_for_a_cuda_device_that_is_not_there(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_hardware("auto", "auto")[0].type == "cpu"
    with pytest.raises(BadInput, match="device=cuda"):
        choose_hardware("cuda", "auto")
