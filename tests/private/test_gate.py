"""The gate enforces the guarantee, whatever the job or the coordinator does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import RowTerms
from hedgerow.jobs.private import training
from hedgerow.messages import from_content, to_content
from hedgerow.node.budget import Charge, SessionAccount
from hedgerow.storage.records import pack, unpack
from tests.node.recording import recording
from tests.private.support import CODEBOOK, CONFIG, pinned_sites, sum_in
from tests.support import patients, shares

pytestmark = [pytest.mark.privacy, pytest.mark.usefixtures("seeded")]
DECLARED = Release("rows", "counts", sensitivity=1, budget_share=0.6)
ONES = RowTerms(lambda rows: (np.ones((80, 1))[rows],) * 2)


@pytest.mark.parametrize(
    "send",
    [
        lambda site: site.sum(Release("rows", "counts"), ONES),
        lambda site: site.sum(replace(DECLARED, sensitivity=np.inf), ONES),
        lambda site: site.sum(replace(DECLARED, budget_share=-1), ONES),
        lambda site: site.sum(DECLARED, np.ones(3)),
        lambda site: site.gather(replace(DECLARED, kind="names"), ["north"]),
        lambda site: site.gather(replace(DECLARED, kind="own figures"), 80),
        lambda site: site.consensus(DECLARED, np.ones(3)),
        lambda site: site.fedavg(replace(DECLARED, kind="weights"), np.ones, np.ones, rows=80, rounds=1),
    ],
)
def test_a_release_that_is_no_declared_sum_of_rows_is_refused(monkeypatch, wire, send):
    monkeypatch.setattr(training, "train", lambda site, table: send(site))
    log = recording(wire)
    with pytest.raises(RunFailed, match="does not declare what one row can add"):
        run_job(shares(patients()), CONFIG)
    assert all(reply.has_error() for _, message, reply in log if message.metadata.message_type == "train")


@pytest.mark.parametrize("deployed", [False, True])
@pytest.mark.parametrize("parts", [["all", "all"], ["all", "held out"], ["training", "held out", "held out"]])
def test_a_job_cannot_spend_more_than_its_epsilon(monkeypatch, tmp_path, wire, deployed, parts):
    releases = [replace(DECLARED, part=part) for part in parts]
    monkeypatch.setattr(training, "train", lambda site, table: [site.sum(each, ONES) for each in releases])
    log, frames = recording(wire), shares(patients())
    with pytest.raises(RunFailed, match="past its epsilon"):
        run_as_deployed(pinned_sites(tmp_path, frames), CONFIG) if deployed else run_job(frames, CONFIG)
    assert sum(sum_in(reply) is not None for *_, reply in log) == 3 * (len(parts) - 1)


@pytest.mark.parametrize("lie", ["epsilon", "colluding"])
def test_no_sum_is_sent_if_one_site_is_told_to_add_less_noise(tmp_path, wire, lie):
    log = []

    def tap(message, context, answer):
        if "/c/" in context.node_config["site"]:
            parts = from_content(message.content)
            if lie == "epsilon":
                context.run_config = {**context.run_config, "epsilon": 1000}
            elif "members" in parts:
                members = [replace(member, colluding=1) for member in unpack(parts["members"])]
                message.content = to_content(parts | {"members": pack(members)})
        log.append(reply := answer(message, context))
        return reply

    wire(tap)
    sites = pinned_sites(tmp_path, shares(patients(), 4), {0: {"colluding-sites": 2}})
    with pytest.raises((RunFailed, BadInput), match=r"not all told the same|settings"):
        run_as_deployed(sites, CONFIG)
    assert all(sum_in(reply) is None for reply in log)


def test_a_deployed_site_opens_no_path_that_the_run_names(tmp_path, wire):
    def tap(message, context, answer):
        context.run_config = {**context.run_config, "codebook": str(tmp_path / "b" / "data.csv")}
        return answer(message, context)

    wire(tap)
    with pytest.raises(BadInput, match="opens no path"):
        run_as_deployed(pinned_sites(tmp_path, shares(patients())), CONFIG)


@pytest.mark.slow
def test_cells_outside_the_codebook_are_counted_in_the_ledger_alone(tmp_path):
    frames = shares(patients())
    frames[1] = frames[1].assign(age=[500] * 7 + [50] * 73, ward=["west"] * 13 + ["north"] * 67, y=[None, "no"] * 40)
    metrics = run_as_deployed(pinned_sites(tmp_path, frames), CONFIG).metrics
    ledger = (tmp_path / "b/work/ledger.txt").read_text()
    assert "kept here: 7 of 80 cells of 'age' are outside the codebook" in ledger
    assert "kept here: 13 of 80 cells of 'ward'" in ledger
    assert "outside the codebook, so" not in repr(metrics)
    assert [site.get("rows") for site in metrics["sites"]] == [None] * 3
    assert len(pd.read_csv(next(tmp_path.glob("b/work/runs/*/labels.csv")))) == 40


@pytest.mark.slow
def test_a_person_with_many_rows_adds_no_more_than_one_row(seeded):
    frame = pd.DataFrame({"ward": ["north"] * 1000 + ["south"] * 100, "person": [0] * 1000 + list(range(1, 101))})
    config = {"job": "describe", "epsilon": 100, "codebook": CODEBOOK, "use": "ward", "group": "person"}
    result = run_job([frame], config)
    counts = {cell.level: cell.value for cell in result.cohort.cells if cell.statistic == "count"}
    assert counts == {"": 101, "north": 1, "south": 100, "east": 0}
    assert "one person at one site" in result.metrics["privacy"]["unit"]


def test_a_simulation_that_is_resumed_without_its_account_can_still_score_its_held_out_rows():
    account, draw = SessionAccount({}), lambda: np.zeros(1, np.int64)
    last_step = Charge("step", "run", "allowance", "gradients", 0.1, 1.0, "training")
    account.charge(last_step, draw)
    account.charge(replace(last_step, rho=0.8, part="held out"), draw)
    with pytest.raises(RunFailed, match="past its epsilon"):
        account.charge(replace(last_step, rho=0.3, part="all"), draw)
