"""Each method's page names every exchange of its paper's preset that is not between neighbours."""

import re

import pytest

from hedgerow.engines.embedded import train
from hedgerow.run_folder.ownership import sites_beside
from tests.support import QUICK, patients, shares
from tools.generate import ROOT

SENT = re.compile(r"""sent [a-z ]+ (['"])(.*)\1 \((\w+)\)""")


def routes(folder, keys):
    """The route of each tag in a site's ledger. A layer's number becomes N."""
    train(shares(patients(90)), QUICK | {"target": "y", "out": str(folder)} | keys)
    ledger = next(sites_beside(folder).glob("*/ledger.txt")).read_text()
    return {re.sub(r"\d+", "N", tag): route for _, tag, route in SENT.findall(ledger)}


@pytest.fixture(scope="module")
def of_every_method(tmp_path_factory):
    return routes(tmp_path_factory.mktemp("glm") / "run", {"method": "glm"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "between_neighbours"),
    [
        ({"method": "rvfl", "admm-steps": 2}, {"autoencoder N", "classifier", "classifier without a fold"}),
        ({"method": "smudc", "steps": 2}, {"weights"}),
        ({"method": "tabfedsl", "rounds": 1, "width": 4, "projection-width": 4}, set()),
    ],
    ids=["rvfl", "smudc", "tabfedsl"],
)
def test_the_page_lists_what_the_ledger_holds(keys, between_neighbours, of_every_method, tmp_path):
    found = routes(tmp_path / "run", keys | {"preset": "paper"})
    assert {tag for tag, route in found.items() if route in ("mix", "consensus")} == between_neighbours
    page = (ROOT / "docs" / f"{keys['method']}.md").read_text("utf-8")
    section = re.split("## (?:Steps that are not neighbour-only|What a site sends)\n", page)[1].split("\n## ")[0]
    listed = re.findall(r"`(.+?)`", "".join(re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)))
    assert set(listed) == set(found) - set(of_every_method) - between_neighbours
