"""A coordinator and two sites, each in its own network namespace, under the documented firewall rules."""

import json
import os
import shutil
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest

from hedgerow.engines.bundles import stage_app
from hedgerow.federation import proxy
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.storage.records import unpack
from tests.deployment.harness import Machine, wait_for
from tests.deployment.network import HUB, SHORT, Network, assert_as_unbroken

pytestmark = pytest.mark.deployment

SITES = ("cleveland", "hungarian")
HEARTBEAT_LIMIT = 60  # seconds of silence after which Flower gives a node up
OTHER_USER = ("setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups")


@pytest.fixture(scope="module")
def network(hospitals, tmp_path_factory):
    with ExitStack() as stack:
        files = {name: hospitals[name] for name in SITES}
        network = Network(stack, tmp_path_factory.mktemp("machines"), files, "--trusting")
        for site in network.sites.values():
            site.says("is connected")
        yield network


def test_a_node_that_was_never_admitted_or_was_removed_is_refused(network):
    key = network.create_site("visitor")
    network.start_site("visitor").ends(2, "'visitor' is not admitted")
    assert "Failed to activate SuperNode" in stock_supernode(network, "visitor")

    network.hub.hedgerow("federation", "admit", "hub", key).ends(0)
    visitor = network.start_site("visitor").says("is connected")
    network.hub.hedgerow("federation", "remove", "hub", "visitor").ends(0)
    visitor.ends(2, "'visitor' is not admitted")
    assert "Failed to activate SuperNode" in stock_supernode(network, "visitor")
    assert [line.split()[:2] for line in network.listing()[1:]] == [[name, "online"] for name in SITES]
    network.hub.hedgerow("federation", "admit", "hub", key).ends(2, "Restart the federation")


def stock_supernode(network, site):
    """What Flower's own command is told: the refusal must not rest on the manners of `hedgerow site start`."""
    words = ["--superlink", f"{HUB}:8443", "--root-certificates", f"{site}/ca.crt", "--port", "9094"]
    command = ["flower-supernode", *words, "--isolation=process", "--auth-supernode-private-key", f"{site}/site.key"]
    return network.machines["cleveland"].start(*command).ends(1).output


def test_a_server_with_a_foreign_certificate_is_refused(network):
    other = Federation.create(network.folder / "other", Address.parse(HUB))
    network.create_site("loyal", authority=other.authority)
    network.start_site("loyal").ends(2, "refuses the certificate of 198.51.100.1:8443")
    assert "CERTIFICATE_VERIFY_FAILED" in stock_supernode(network, "loyal")


def test_a_site_is_told_that_its_clock_is_wrong(network):
    network.create_site("early")
    network.machines["cleveland"].start(sys.executable, "-c", A_MINUTE_AHEAD, "site", "start", "early").ends(2, "clock")


A_MINUTE_AHEAD = """
import datetime, flwr.supernode.node_auth_http_interceptor as signing, hedgerow.cli
signing.now = lambda: datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1)
hedgerow.cli.main()
"""


def test_a_run_submitted_from_outside_is_refused(network, tmp_path):
    authority, outside = network.folder / "cleveland" / "ca.crt", network.machines["cleveland"]
    (tmp_path / "config.toml").write_text(f"[superlink.hub]\naddress='{HUB}:8443'\nroot-certificates='{authority}'\n")
    outside.start("flwr", "run", stage_app(tmp_path / "app"), "hub", FLWR_HOME=str(tmp_path)).ends(1, "404")

    calls = {
        "POST /v1/fleet/pull-messages": 401,  # passed on, and unsigned
        "GET /v1/fleet/pull-messages": 403,
        "POST /v1/control/start-run": 404,
        "POST /v1/control/register-node": 404,
        "POST /v1/runtime/acquire-task": 404,
        "POST /v1/fleet/../control/start-run": 404,
        "POST /v1/fleet/%2e%2e/control/start-run": 404,
        "GET /docs": 404,
    }
    statuses = outside.start(sys.executable, "-c", CALLER, HUB, authority, *calls).ends(0).lines
    assert dict(zip(calls, map(int, statuses), strict=True)) == calls
    listening = {line.split()[3] for line in network.hub.shell("ss -Hltn").splitlines()}
    assert {address for address in listening if not address.endswith(":8443")} == {"127.0.0.1:8444"}


CALLER = """
import http.client, ssl, sys
for call in sys.argv[3:]:
    link = http.client.HTTPSConnection(sys.argv[1], 8443, context=ssl.create_default_context(cafile=sys.argv[2]))
    link.request(*call.split(), headers={"content-type": "application/protobuf"})
    print(link.getresponse().status)
"""


def test_the_coordinators_other_users_cannot_reach_the_superlink(network):
    connect = ("bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8444")
    network.hub.start(*connect).ends(0)
    network.hub.start(*OTHER_USER, *connect).ends(1, "Connection refused")


def test_nginx_runs_without_privileges(tmp_path):
    Federation.create(tmp_path, Address.parse("localhost"))
    for path in (tmp_path, *tmp_path.rglob("*")):
        shutil.chown(path, "daemon")
    with Machine(tmp_path) as machine:
        nginx = machine.start(*OTHER_USER, *proxy.command())
        wait_for(lambda: ":8443" in machine.shell("ss -Hltn") or not nginx.running, "nginx")
        calls = ["GET /", "POST /v1/fleet/get-run"]
        assert machine.start(sys.executable, "-c", CALLER, "localhost", "ca.crt", *calls).ends(0).lines == [
            "404",
            "502",
        ]


@pytest.mark.extended
def test_a_site_loads_an_upgrade_by_itself_and_tells_the_coordinator(network, tmp_path):
    package = stage_app(tmp_path / "installed") / "hedgerow"
    network.restart_site("hungarian", PYTHONPATH=os.pathsep.join([str(package.parent), *filter(None, sys.path)]))
    try:
        with (package / "__init__.py").open("a") as module:
            module.write("__version__ = '9.9.9'\n")
        network.sites["hungarian"].says("(?s)another Hedgerow installed.*is connected")
        wait_for(lambda: "9.9.9, protocol" in network.listing()[2], "the new version")
    finally:
        network.restart_site("hungarian")


@pytest.mark.extended
@pytest.mark.usefixtures("slow_disks")
def test_a_run_resumes_after_a_site_crashes_and_ends_with_the_model_of_an_unbroken_run(network):
    train = partial(network.train, out="short", keys=SHORT)
    run = train().says("Round 3")
    network.crash_site("cleveland")
    network.restart_site("cleveland")
    run.ends(1, "(?s)'cleveland' was lost.*--resume")
    assert not (network.folder / "short").exists()

    table = network.files["cleveland"]
    before = table.read_bytes()
    table.write_bytes(before.replace(b"63", b"64", 1))
    try:
        train("--resume").ends(2, "the data of site 'cleveland' has changed")
    finally:
        table.write_bytes(before)

    train("--resume").ends(0)
    assert_as_unbroken(network, "short", SHORT)


@pytest.mark.extended
@pytest.mark.usefixtures("slow_disks")
def test_one_run_survives_every_other_fault_and_ends_with_the_model_of_an_unbroken_run(network):
    run = network.train().says("Round 3")
    faults = (fill_a_disk, kill_the_superlink, kill_a_worker, cut_a_link, interrupt, kill_the_command)
    for fault in faults:
        print(f"--- {fault.__name__}")
        fault(network, run)
        assert not (network.folder / "run").exists()
        run = network.train("--resume").says("Round")
    hold_a_site_past_its_heartbeat_limit(network, run)
    run.ends(0)
    assert_as_unbroken(network, "run", {})


def fill_a_disk(network, run):
    work = network.work("hungarian")
    network.machines["hungarian"].shell("cat /dev/zero > hungarian/work/filler || true")
    run.ends(1, "(?s)'hungarian' failed: No space left on device.*--resume")
    assert (work / "ledger.txt").read_bytes().endswith(b"\n")
    assert not list(work.rglob(".draft*"))
    assert all(unpack(index.read_bytes()) for index in list(work.glob("checkpoints/*/*/index-*")))
    (work / "filler").unlink()


def kill_the_superlink(network, run):
    (superlink,) = network.coordinator.descendants("federation.link")
    superlink.kill()
    run.ends(1, "(?s)SuperLink.*--resume")
    network.coordinator.ends(1, "The SuperLink has ended")
    network.hub.hedgerow("federation", "renew", "hub").ends(0)  # the sites must accept a new certificate too
    network.start_coordinator()


def kill_a_worker(network, run):
    network.sites["hungarian"].held_worker().kill()
    run.ends(1, "(?s)'hungarian' was lost.*--resume")


def cut_a_link(network, run):
    worker = network.sites["cleveland"].held_worker()
    network.hub.shell("ip link set dev cleveland nomaster")
    worker.resume()
    run.ends(1, "(?s)'cleveland' was lost.*--resume")
    network.hub.shell("ip link set dev cleveland master switch")


def interrupt(network, run):
    run.stop()
    assert run.process.returncode > 0
    listed = network.hub.start("flwr", "list", "--format", "json", FLWR_HOME="hub/flower").ends(0).output
    assert json.loads(listed[listed.index("{") :])["runs"][0]["status"] == "finished:stopped"


def kill_the_command(network, run):
    run.process.kill()


def hold_a_site_past_its_heartbeat_limit(network, run):
    """Slow is not dead, and the coordinator's probe must not take it for a lost message."""
    worker = network.sites["cleveland"].held_worker()
    time.sleep(HEARTBEAT_LIMIT + 10)
    assert run.running
    worker.resume()
