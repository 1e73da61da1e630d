"""Three sites made by `site create` without flags, each on a machine of its own."""

import json
import re
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

from hedgerow import __version__
from hedgerow.engines.bundles import stage_app
from hedgerow.federation.keys import SiteKey
from hedgerow.node.approvals import Approvals
from tests.deployment.harness import wait_for, without_a_network
from tests.deployment.network import SHORT, Network, assert_as_unbroken
from tests.postgresql import PASSWORD
from tests.support import QUICK

pytestmark = pytest.mark.deployment

MARKER = "\nimport os, pathlib\npathlib.Path(os.environ['FLWR_HOME'], 'marker').touch()\n"


@pytest.fixture(scope="module")
def network(hospitals, tmp_path_factory):
    with ExitStack() as stack:
        network = Network(stack, tmp_path_factory.mktemp("safe"), hospitals)
        for site in network.sites.values():
            site.says("is connected")
        yield network


@pytest.fixture(autouse=True)
def no_earlier_runs(network):
    for name in network.sites:
        (network.work(name) / "memory.sqlite").unlink(missing_ok=True)


def approve(network, *names):
    """As `site approve` would, without a new Python for each site."""
    for name in names or network.sites:
        approvals = Approvals(network.work(name))
        approvals.answer(wait_for(approvals.pending, f"a request at {name}")[-1], approved=True)


@contextmanager
def with_rule(network, names, line):
    paths = {(path := network.folder / name / "site.toml"): path.read_text("utf-8") for name in names}
    for path, text in paths.items():
        path.write_text(text.replace("# [policy]\n", "[policy]\n") + f"{line}\n", "utf-8")
    try:
        yield
    finally:
        for path, text in paths.items():
            path.write_text(text, "utf-8")


def unasked(network):
    return with_rule(network, network.sites, "require-approval = false")


def check(network, *options):
    return network.hub.hedgerow("check", "--federation", "hub", "--target", "disease", *options)


def test_a_run_waits_for_each_sites_answer_and_a_changed_setting_for_a_new_one(network):
    run = check(network).says("Waiting for site 'cleveland', 'hungarian', 'va' to approve")
    assert re.search(r"(?s)Compare the sites.*'chol'.*'cleveland', 'hungarian'.*About", network.site("pending", "va"))
    assert SiteKey.read(network.folder / "cleveland/cleveland.pub").fingerprint in network.site("pending", "va")
    approve(network, "cleveland", "hungarian")
    run.says("Waiting for site 'va' to approve")
    assert "Waiting for site 'va'" in network.hub.hedgerow("federation", "runs", "hub").ends(0).output
    assert not any("round 2" in (network.work(name) / "ledger.txt").read_text() for name in network.sites)
    network.site("approve", "va", "--standing")
    run.ends(0, "All 3 sites")
    network.sites["va"].says(r"(?s)waiting for approval.*approved by.*asked to check.*round 6, sent.*finished")

    ledger = (network.work("va") / "ledger.txt").read_text()
    assert {line.rpartition(", ")[2] for line in ledger.splitlines() if "(sum)" in line} == {"masked"}

    run = check(network, "--seed", "1").says("Waiting for site 'cleveland', 'hungarian', 'va' to approve")
    name = re.search(r"approve run (\S+)", run.output)[1]
    network.site("reject", "va", "--reason", "Ask the ethics board")
    run.ends(2, "Site 'va' has rejected the run: Ask the ethics board.")
    assert re.search(r"(?s)rejected by.*Nothing has left", network.site("ledger", "va", name))
    assert re.search(r"(?s)is connected.*Standing approval.*No run is under way", network.site("status", "va"))


def test_one_patients_record_is_refused_without_a_request(network):
    words = "--only", "va", "--where", "age>=77", "--set", "min-category-count=1", "--out", "one"
    network.hub.hedgerow("describe", "--federation", "hub", *words).ends(2, "'va'.*rule 'min-sites' refuses")
    assert not Approvals(network.work("va")).pending()
    assert not list(network.folder.glob("one*"))


def test_a_stopped_run_is_not_resumed_and_the_sites_delete_its_keys(network):
    run = network.train("--wait", "600", out="stopped").says("to approve")
    approve(network, "cleveland")
    run.says("Waiting for site 'hungarian', 'va' to approve")
    (keys,) = network.work("cleveland").glob("checkpoints/*/keys")
    network.hub.hedgerow("federation", "stop", "hub").ends(0, f"Stopped run {keys.parent.name}")
    run.ends(1, "The run was stopped.*--resume")
    network.sites["cleveland"].says(f"{keys.parent.name}: closed")
    assert not keys.exists()
    for name in network.sites:
        Approvals(network.work(name)).end(keys.parent.name)


def test_an_altered_bundle_writes_its_marker_only_at_the_site_that_allows_it(network, tmp_path):
    app = stage_app(tmp_path / "app")
    with (app / "hedgerow/__init__.py").open("a") as module:
        module.write(MARKER)
    keys = f"job='check' target='disease' members='{json.dumps(list(network.sites))}'"
    with unasked(network), with_rule(network, ["va"], "installed-code-only = false"):
        network.hub.start("flwr", "run", app, "--stream", "-c", keys, FLWR_HOME="hub/flower").ends(0, "results")
    for left in ("marker", "apps"):
        assert {path.parts[-3] for path in network.folder.glob(f"*/flower/{left}")} == {"hub", "va"}


def test_sites_take_a_run_of_another_release_unless_it_has_another_protocol(network, tmp_path):
    app, keys = stage_app(tmp_path / "app"), f"job='check' target='disease' members='{json.dumps(list(network.sites))}'"

    def run_with(file, line, changed):
        (app / file).write_text(re.sub(f"(?m)^{line} = .*", f"{line} = {changed}", (app / file).read_text()))
        return network.hub.start("flwr", "run", app, "--stream", "-c", keys, FLWR_HOME="hub/flower")

    (app / "hedgerow/__init__.py").write_text((app / "hedgerow/__init__.py").read_text() + "__version__ = '9.9.9'\n")
    with unasked(network):
        run_with("pyproject.toml", "version", '"9.9.9"').ends(0, "results")
    refused = run_with("hedgerow/exchange/versions.py", "PROTOCOL", 99)
    refused.says(r"Site 'cleveland'.*Hedgerow 9.9.9 has version 99. Upgrade the site").stop()


@pytest.mark.extended
def test_sites_on_postgresql_sqlite_and_a_file_give_the_estimates_of_three_files(network, postgresql, tmp_path):
    keys = QUICK | {"method": "glm", "use": '["age", "sex", "thalach", "oldpeak"]'}
    configs = {name: network.folder / name / "site.toml" for name in network.files}
    expected = without_a_network([path.parent for path in configs.values()], keys | {"target": "disease"})
    (tmp_path / "password").write_text(PASSWORD, "utf-8")
    engines = {"cleveland": postgresql.engine, "hungarian": sqlalchemy.create_engine(f"sqlite:///{tmp_path}/rows.db")}
    with unasked(network):  # which also puts the files back
        for name, url in {"cleveland": postgresql.url, "hungarian": str(engines["hungarian"].url)}.items():
            pd.read_csv(network.files[name]).to_sql("visits", engines[name], index=False, if_exists="replace")
            lines = f'database = "{url}"\nquery = "SELECT * FROM visits"\npassword-file = "{tmp_path}/password"'
            configs[name].write_text(re.sub("(?m)^data = .*", lines, configs[name].read_text()))
        run = network.train(out="databases", keys=keys).ends(0)
    engines["hungarian"].dispose()
    found = pd.read_csv(network.folder / "databases/coefficients.csv")
    terms = pd.DataFrame(expected.metrics["coefficients"]["disease"]["terms"])
    np.testing.assert_allclose(found[["estimate", "std_error"]], terms[["estimate", "std_error"]], rtol=1e-4)
    assert "p@ss" not in run.output + network.coordinator.output + network.sites["cleveland"].output


def test_monitoring_finds_all_in_order_and_each_sites_version(network):
    for name in network.sites:
        wait_for(lambda state=network.folder / name / "flower/state": '"protocol"' in state.read_text(), "a check-in")
    hub = json.loads(network.hub.hedgerow("federation", "list", "hub", "--json").ends(0).output)
    assert [(site["online"], site["version"]) for site in hub["sites"]] == [(True, __version__)] * 3
    site = json.loads(network.site("status", "va", "--json"))
    assert site["coordinator"]["certificate_expires"] == hub["certificate_expires"]


@pytest.mark.usefixtures("slow_disks")
def test_a_private_run_outlives_a_killed_site_and_is_paid_for_once(network):
    codebook = "[targets.disease]\nclasses = [0, 1]\n[columns.age]\nrange = [25, 80]\n[columns.oldpeak]\nrange = [0, 5]"
    (network.folder / "codebook.toml").write_text(codebook)
    options = "--epsilon", "4", "--codebook", "codebook.toml", "--wait", "120"
    with with_rule(network, network.sites, "epsilon-budget = 4"):
        run = network.train(*options, out="private").says("to approve")
        approve(network, "cleveland", "hungarian")
        wait_for(Approvals(network.work("va")).pending, "a request")
        assert "differentially private, with epsilon 4" in " ".join(network.site("pending", "va").split())
        approve(network, "va")
        run.says("Gram matrix")
        network.crash_site("va")
        network.sites["va"] = network.start_site("va")
        run.ends(0, "differentially private with epsilon 4")
        assert "Privacy budget: epsilon 4 spent of 4" in network.site("status", "va")
        with unasked(network):
            network.train(*options, out="again").ends(2, "'epsilon-budget'")


@pytest.mark.usefixtures("slow_disks")
def test_with_wait_a_run_outlives_a_site_and_its_coordinator(network):
    run_through_faults(network, "outlived", cut_seconds=0)


@pytest.mark.extended
@pytest.mark.usefixtures("slow_disks")
def test_with_wait_a_run_also_outlives_a_link_that_is_cut_for_a_minute(network):
    run_through_faults(network, "cut", cut_seconds=65)


def run_through_faults(network, out, cut_seconds):
    """The test starts the killed services again, as systemd would. Nobody gives the run a further command."""
    run = network.train("--wait", "600", out=out, keys=SHORT)
    approve(network)
    run.says("Round 3")
    network.crash_site("cleveland")
    network.restart_site("cleveland")
    run.says(r"(?s)'cleveland' was lost.*resumes by itself.*introductions(.*Round){2}")

    witness, before = network.sites["hungarian"], len(network.sites["hungarian"].lines)
    network.coordinator.crash()
    run.says("SuperLink was lost.*resumes by itself")
    network.start_coordinator()
    run.says("introductions", times=3)
    news = [line for line in witness.lines[before:] if not line.startswith("Run ")]
    assert [re.sub(r"Site \S+ | to 198.*", "", line) for line in news] == ["has lost its connection", "is connected"]

    if cut_seconds:
        worker = network.sites["va"].held_worker()
        network.hub.shell("ip link set dev va nomaster")
        worker.resume()
        time.sleep(cut_seconds)
        network.hub.shell("ip link set dev va master switch")
    run.ends(0, "'va' was lost" if cut_seconds else "")
    assert_as_unbroken(network, out, SHORT)


@pytest.mark.extended
@pytest.mark.usefixtures("slow_disks")
def test_a_link_too_slow_for_flowers_upload_limit_is_named(network):
    keys = {"method": "tabfedsl", "projection-width": 1024, "distance-loss": True, "rounds": 1, "folds": 0}
    with unasked(network):
        run = network.train(out="slow", keys=keys).says("Round 3")
        network.machines["va"].shell("tc qdisc add dev uplink root tbf rate 200kbit burst 8kb latency 300ms")
        try:
            run.ends(1, "'va'.*its link is too slow")
            network.sites["va"].says("the link is too slow")
        finally:
            network.machines["va"].shell("tc qdisc del dev uplink root")
