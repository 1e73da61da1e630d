"""A plain function, replayed from its journal at several sites."""

import itertools

import numpy as np
import pytest

from hedgerow.engines.embedded import run_at_sites
from hedgerow.errors import RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.messages import size_of
from hedgerow.storage.records import record


@record
class Countdown:
    left: int
    ballast: np.ndarray
    done: bool = False


def count_down(site, steps):
    def step(state):
        ballast = site.shared(lambda: site.sum(Release("ballast", "moments"), state.ballast) / site.count + 1)
        return Countdown(state.left - 1, ballast, state.left == 1)

    return site.loop("countdown", step, Countdown(steps, np.zeros(100)), 1000).ballast[0]


def counting(wire):
    sizes = []

    def tap(message, context, answer):
        reply = answer(message, context)
        if context.node_config["partition-id"] == 0:
            sizes.append(size_of(context.state))
        return reply

    wire(tap)
    return sizes


@pytest.mark.parametrize("masking", [False, True])
def test_every_exchange_gives_each_site_its_own_result(masking):
    def function(site):
        total = site.sum(
            Release("parts", "moments"),
            {"rows": site.index, "values": (np.full((2, 2), -0.25), np.array([True, False]))},
        )
        return (
            total,
            site.gather(Release("names", "names"), site.name * site.index),
            site.consensus(Release("tree", "moments"), 1.5),
        )

    for total, names, by_tree in run_at_sites(function, 3, masking=masking):
        np.testing.assert_equal(total, {"rows": 3, "values": (np.full((2, 2), -0.75), [3, 0])})
        assert isinstance(total["rows"], int)
        assert (names, by_tree) == ({"site-1": "", "site-2": "site-2", "site-3": "site-3site-3"}, 4.5)


def test_mix_and_consensus_follow_the_graph():
    mixed = run_at_sites(lambda site: site.mix(Release("pulse", "moments"), 3 * (site.index == 0)), 5, topology="ring")
    assert mixed == pytest.approx([1, 1, 0, 0, 1])
    sums = run_at_sites(
        lambda site: site.consensus(Release("places", "moments"), site.index),
        5,
        topology="ring",
        sum="dac",
        solver="admm",
    )
    assert sums == pytest.approx([10] * 5, abs=0.02)
    assert len(set(sums)) > 1


def test_functions_side_by_side_share_their_rounds(wire):
    rounds = counting(wire)
    results = run_at_sites(lambda site: site.together(*(lambda n=n: count_down(site, n) for n in (2, 5, 3))), 3)
    assert results == [[2, 5, 3]] * 3
    assert len(rounds) == 5 + 2  # the longest function, the introductions and the results


def test_the_journal_stays_flat_in_a_long_loop(wire):
    sizes = counting(wire)
    assert run_at_sites(lambda site: count_down(site, 60), 2) == [60, 60]
    assert max(sizes) < 1.05 * sizes[3]


def test_costly_work_runs_once_and_shared_work_once_for_all():
    calls = []

    def function(site):
        site.once(lambda: calls.append("once"))
        site.sum(Release("first", "moments"), lambda: calls.append("payload") or 1)
        site.shared(lambda: calls.append("shared"))
        site.cached("key", lambda: calls.append("cached"))
        return site.sum(Release("second", "moments"), 1)

    run_at_sites(function, 3)
    assert [calls.count(kind) for kind in ("once", "payload", "shared", "cached")] == [3, 3, 1, 3]


def test_one_site_alone_runs_the_same_function():
    assert count_down(Site.alone("here"), 4) == 4


@pytest.mark.parametrize("masking", [False, True])
def test_fedavg_calls_each_sites_training_step(masking):
    def function(site):
        def train(weights, number, proximal_mu):
            return weights + np.float32(site.index * number), 0.0

        def weights():
            return site.fedavg(
                Release("toy", "weights"), lambda: np.ones(2, np.float32), train, rows=site.index + 1, rounds=3
            ).tolist()

        return site.together(weights, lambda: site.sum(Release("beside it", "moments"), 1))

    for weights, beside in run_at_sites(function, 3, masking=masking):
        assert (weights, beside) == (pytest.approx([1 + 6 * 8 / 6] * 2), 3)


def test_a_replay_that_diverges_is_detected():
    tags = itertools.count()
    with pytest.raises(RunFailed, match="diverged"):
        run_at_sites(lambda site: site.sum(Release(f"tag {next(tags)}", "moments"), 1), 1)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda site, odd: site.sum(Release("x", "moments"), np.zeros(2 + odd)), "another shape"),
        (lambda site, odd: site.sum(Release("other" if odd else "x", "moments"), 1), "other"),
        (lambda site, odd: site.sum(Release("x", "moments"), np.nan if odd else 1.0), "NaN"),
        (lambda site, odd: 1 / (not odd), "ZeroDivisionError"),
        (lambda site, odd: odd or site.sum(Release("x", "moments"), 1), "results"),
    ],
)
def test_the_odd_site_out_is_named(ask, cause):
    with pytest.raises(RunFailed, match=f"'site-3'.*{cause}"):
        run_at_sites(lambda site: ask(site, site.index == 2), 4)


def test_a_site_that_loses_its_state_is_noticed(wire):
    def tap(message, context, answer):
        if context.node_config["partition-id"] == 1:
            context.state.clear()
        return answer(message, context)

    wire(tap)
    with pytest.raises(RunFailed, match=r"'site-2'.*state was lost"):
        run_at_sites(lambda site: count_down(site, 2), 2)


def test_a_silent_site_meets_a_deadline(monkeypatch):
    from hedgerow.engines.grid import EmbeddedGrid

    pull = EmbeddedGrid.pull_messages
    monkeypatch.setattr(EmbeddedGrid, "pull_messages", lambda grid, ids: pull(grid, [key for key in ids if key != "3"]))
    with pytest.raises(RunFailed, match=r"site-\d' did not answer in time"):
        run_at_sites(lambda site: site.sum(Release("x", "moments"), 1), 2, timeout=0.05)
