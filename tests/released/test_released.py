"""What each release stored still opens: run folders, checkpoints and keys."""

import json
import logging
import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.coordinator import roster
from hedgerow.engines import embedded
from hedgerow.federation import certificates
from hedgerow.federation.folder import Federation
from hedgerow.federation.keys import SiteKey
from hedgerow.federation.site import Membership, read_config
from hedgerow.node import ledger
from hedgerow.node.approvals import Approvals
from hedgerow.node.policy import Policy
from tests.support import QUICK, patients, shares

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
with_studies = pytest.mark.parametrize("expected", ARCHIVES[1:], indirect=True, ids=lambda archive: archive.stem)
METHODS = ("rvfl", "tabfedsl", "smudc")


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def expected(request, tmp_path, monkeypatch):
    """Unpack a release's files into the working folder, and give what that release said of them."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def approve(sites):
    for approvals in (Approvals(site.with_name("work")) for site in sites):
        for request in approvals.pending():
            approvals.answer(request, approved=True)


def test_a_released_version_has_an_archive():
    assert ".dev" in hedgerow.__version__ or hedgerow.__version__ in [archive.stem for archive in ARCHIVES]


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_model_predicts_what_it_did(expected, method):
    model, then = hedgerow.load(method), expected["runs"][method]
    assert model.model_id == then["id"]
    np.testing.assert_allclose(model.predict_proba("new.csv"), then["probabilities"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rvfl", "smudc", pytest.param("tabfedsl", marks=pytest.mark.extended)])
def test_a_stopped_run_resumes_to_the_model_of_the_whole_one(expected, method, caplog, monkeypatch):
    then, out = expected["runs"][method], f"stopped-{method}"
    caplog.set_level(logging.INFO, "hedgerow")
    sites = sorted(Path().glob("?/site.toml"))
    monkeypatch.setattr(roster, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: approve(sites)))
    embedded.run_as_deployed(sites, then["config"] | {"out": out, "resume": True})
    assert "starts again from round 1" in caplog.text or expected.get("version") == hedgerow.__version__
    whole = embedded.run_as_deployed(sites, then["config"] | {"baselines": False}).model
    np.testing.assert_allclose(hedgerow.load(out).predict_proba("new.csv"), whole.predict_proba("new.csv"), atol=1e-6)


def test_stored_keys_are_still_admitted_and_the_authority_still_signs(expected):
    federation = Federation.open(Path("hub")).renew()
    assert {site.name: site.fingerprint for site in federation.sites()} == expected["fingerprints"]
    for admitted in federation.sites():
        member = Membership.read(Path(admitted.name))
        assert SiteKey(member.name, member.key.public_key()) == admitted
        certificates.read(Path("hub/server.pem")).verify_directly_issued_by(certificates.read(member.authority))


@with_studies
def test_stored_models_of_other_outcomes_and_of_one_site_predict_what_they_did(expected):
    for name, site in {**dict.fromkeys(expected["studies"]), "adapted": "site-1"}.items():
        now = hedgerow.load(f"studies/{name}", site).predict_table("new.csv")
        then = pd.read_csv(f"studies/{name}.csv", keep_default_na=False)
        pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, obj=name)


@with_studies
def test_a_site_keeps_its_policy_its_approvals_and_what_it_has_spent(expected, command):
    assert read_config(Path("strict")).policy.installed_code_only
    assert len(list(Approvals(Path("studies/b/work")).standing())) == len(expected["studies"]) + 1
    assert "epsilon 1 spent of 2" in command("site", "status", "studies/b")[1]
    assert (
        json.loads(Path("studies/private/metrics.json").read_text())["run"] in command("site", "ledger", "studies/b")[1]
    )


def test_a_stored_ledger_gives_every_byte_and_how_each_run_ended(expected, command):
    text = Path("b/work/ledger.txt").read_text()
    sent = sum(int(size.replace(",", "")) for size in re.findall(r"([\d,]+) bytes, (?:NOT )?masked\n", text))
    assert sent > 0
    for view in "status", "ledger":
        assert f"has sent {sent:,} bytes" in command("site", view, "b")[1]
    states = {run.name: run.state for run in ledger.accounts(ledger.entries(Path("b/work/ledger.txt"))).values()}
    whole = {json.loads(Path(method, "metrics.json").read_text())["run"] for method in METHODS}
    assert {name for name, state in states.items() if state == "finished"} == whole


def test_a_stored_site_has_the_safe_rules(expected):
    policy = read_config(Path("a")).policy
    assert policy == Policy()
    assert (policy.installed_code_only, policy.require_approval, policy.require_masking) == (True, True, True)
    assert (policy.min_sites, policy.floor, policy.allow_leave_site_out) == (3, 3, False)


@with_studies
def test_a_stored_folder_that_is_overwritten_keeps_no_sites_files_within_it(expected):
    assert list(Path("studies/adapted/sites").iterdir())
    embedded.train(shares(patients(60), 2), {"target": "y", "method": "glm", **QUICK}).save("studies/adapted", True)
    assert not Path("studies/adapted/sites").exists()
    assert hedgerow.load("studies/adapted", "site-1").is_adapted
