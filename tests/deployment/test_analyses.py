"""A paper's analyses on a real SuperLink, at three sites that have the default policy."""

from contextlib import ExitStack

import pytest

from hedgerow.node.approvals import Approvals
from tests.analyses import ANALYSES, assert_same_results, options, write_study
from tests.deployment.harness import wait_for, without_a_network
from tests.deployment.network import Network

pytestmark = [pytest.mark.deployment, pytest.mark.extended]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    files = write_study(tmp_path_factory.mktemp("study"), ["east", "north", "south"])
    with ExitStack() as stack:
        network = Network(stack, tmp_path_factory.mktemp("analyses"), files)
        for site in network.sites.values():
            site.says("is connected")
        yield network


@pytest.mark.parametrize("name", ANALYSES)
def test_real_sites_give_the_results_of_the_same_sites_in_one_process(network, name):
    command, keys = ANALYSES[name]
    for site in network.sites:  # the comparison with an earlier run would take more rounds
        (network.work(site) / "memory.sqlite").unlink(missing_ok=True)
    run = network.hub.hedgerow(command, "--federation", "hub", "--out", name, *options(keys)).says("to approve")
    for site in network.sites:
        approvals = Approvals(network.work(site))
        approvals.answer(wait_for(approvals.pending, f"a request at {site}")[-1], approved=True)
    run.ends(0)
    expected = without_a_network([network.folder / site for site in network.sites], keys | {"job": command})
    assert_same_results(network.folder / name, expected.metrics)
