"""What a site's people see of a private run, and check before one."""

import json

import pytest
from flwr.app import Error, Message

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.policy_text import STRICT_RULES
from hedgerow.federation.site import Membership, create_site
from hedgerow.node import results
from tests.node.recording import raw, recording
from tests.private.support import CONFIG, pinned_sites, turn_of
from tests.support import patients, shares

pytestmark = [pytest.mark.privacy, pytest.mark.slow, pytest.mark.usefixtures("seeded")]
BUDGETED = {"require-differential-privacy": True, "epsilon-budget": 2}


@pytest.mark.parametrize("job", ["train", "describe"])
def test_status_shows_what_is_left_and_the_sites_report_has_its_exact_figures(tmp_path, command, job):
    frames = shares(patients())
    frames[1] = frames[1].assign(age=[500] * 7 + [50] * 73)
    run_as_deployed(pinned_sites(tmp_path, frames, {1: BUDGETED}), CONFIG | {"job": job})
    assert (
        "epsilon 1 spent of 2, at delta 1e-05. What is left allows one run with epsilon 1.66"
        in (command("site", "status", "b")[1])
    )
    (run,) = tmp_path.glob("b/work/runs/*")
    figures, page = json.loads((run / "figures.json").read_text()), (run / "report.html").read_text()
    assert figures["rows"] == 80
    assert figures["scores"]["y"]["rows"] == 80 if job == "train" else figures["cohort"]["own"]
    assert "7 of 80 cells" in page
    assert "epsilon 1 and delta 1e-05" in page


def test_work_at_home_that_fails_does_not_show_in_the_reply(tmp_path, wire, monkeypatch):
    def fail(*_):
        raise BadInput("marker")

    for name in "write_labels", "write_report":
        monkeypatch.setattr(results, name, fail)
    log = recording(wire)
    run_as_deployed(pinned_sites(tmp_path, shares(patients())), CONFIG)
    assert not any(reply.has_error() or b"marker" in raw(reply) for *_, reply in log)
    assert (tmp_path / "b/work/ledger.txt").read_text().count("marker") == 2


def test_too_few_rows_are_found_at_home_before_the_site_connects(tmp_path, command):
    federation = Federation.create(tmp_path / "hub", Address("localhost", 8443))
    patients(9).to_csv(table := tmp_path / "rows.csv", index=False)
    create_site(
        site := tmp_path / "north", "north", table, federation.address, federation.authority, rules=STRICT_RULES
    )
    with (site / "site.toml").open("a") as file:
        file.write("require-differential-privacy = true\nepsilon-budget = 2\n")
    assert "has 9 rows, and the policy's min-rows is 10" in command("site", "status", "north")[1]
    with pytest.raises(BadInput, match="has 9 rows"):
        Membership.read(site)
    patients(10).to_csv(table, index=False)
    assert Membership.read(site).name == "north"


def test_a_private_run_does_not_go_on_without_a_site_that_has_contributed(tmp_path, wire):
    def tap(message, context, answer):
        lost = (turn := turn_of(message)) and (turn.index, turn.serial) == (3, 4)
        return Message(Error(5, "node unavailable"), reply_to=message) if lost else answer(message, context)

    wire(tap)
    sites = pinned_sites(tmp_path, shares(patients(), 4), {3: {"allow-going-on-without": True}})
    with pytest.raises(RunFailed, match="costs its epsilon again"):
        run_as_deployed(sites, CONFIG | {"members": list("abcd"), "quorum": 3})
