"""What monitoring sees of a site and of a federation, and what their services warn of."""

import asyncio
import json
import os
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from hedgerow import __version__
from hedgerow.engines import superlink
from hedgerow.engines.services import free_port
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange import versions
from hedgerow.federation import certificates, check_in, coordinator, files, health, keys, supernode
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.site import Membership, create_site


@pytest.fixture
def hub(tmp_path):
    return Federation.create(tmp_path / "hub", Address("127.0.0.1", free_port()), free_port())


@pytest.fixture
def north(hub, tmp_path):
    (table := tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n")
    hub.admit(keys.SiteKey.read(create_site(tmp_path / "north", "north", table, hub.address, hub.authority)))
    return Membership.read(tmp_path / "north")


@pytest.fixture
def monitor(command):
    """Give the kinds of problem and all the JSON, having checked that the text and the exit status agree with it."""

    def ask(*words):
        (status, printed, _), (plain_status, text, _) = command(*words, "--json"), command(*words)
        found = json.loads(printed)
        assert status == plain_status == (0 if found["ok"] else 1) == min(len(found["problems"]), 1)
        assert all(f"Attention: {problem['message']}" in text for problem in found["problems"])
        return [problem["kind"] for problem in found["problems"]], found

    return ask


@pytest.fixture
def open_desk(hub, monkeypatch):
    """Have the sites' check-ins reach the hub's desk as it is now, without a network."""

    def start():
        transport = httpx.ASGITransport(check_in.Desk(None, hub))

        def post(_, url, **options):
            return asyncio.run(httpx.AsyncClient(transport=transport).post(url, **options))

        monkeypatch.setattr(httpx.Client, "post", post)

    return start


def renew_for(days, hub, monkeypatch):
    monkeypatch.setattr(certificates, "SERVER_DAYS", days)
    hub.renew()


def service_log(site):
    return supernode._SiteLog(site, site.config.parent / "flower")


def test_a_site_is_in_order_only_while_it_runs_connected_with_its_table(north, monitor, tmp_path):
    status = "site", "status", "north"
    assert monitor(*status)[0] == ["not-running"]
    with files.running_alone(north.config.parent):
        log = service_log(north)
        assert monitor(*status)[0] == ["not-connected"]
        log.connected()
        kinds, found = monitor(*status)
        assert (kinds, found["version"], found["connected"]) == ([], __version__, True)
        (tmp_path / "table.csv").unlink()
        assert monitor(*status)[0] == ["table"]
    assert monitor(*status)[1]["connected"] is False  # whatever the dead service last wrote


def test_two_monitors_do_not_take_each_other_for_the_service(tmp_path):
    with files._locked(tmp_path, files.fcntl.LOCK_SH):
        assert not files.is_running(tmp_path)


def test_a_site_warns_of_the_certificate_a_conflict_and_its_database(
    hub, north, open_desk, monitor, monkeypatch, capsys
):
    renew_for(10, hub, monkeypatch)
    with monkeypatch.context() as later:
        later.setattr(versions, "PROTOCOL", versions.PROTOCOL + 1)
        open_desk()
    text = north.config.read_text()
    north.config.write_text(text.replace("data = ", 'database = "sqlite:///gone.db"\nquery = "SELECT 1"\n# '))
    with files.running_alone(north.config.parent):
        (log := service_log(north)).connected()
        log.look_around()
        warnings = capsys.readouterr().err
        assert all(part in warnings for part in ("gone.db", "federation renew", "Upgrade the site"))
        assert monitor("site", "status", "north")[0] == ["table", "certificate", "version"]


def test_the_list_shows_what_each_admitted_site_has_told(hub, north, open_desk, monitor, monkeypatch, tmp_path):
    listing = "federation", "list", "hub"
    kinds, found = monitor(*listing)
    assert (kinds, found["sites"][0]["version"]) == (["not-running"], None)
    open_desk()
    online = {"north"}
    monkeypatch.setattr(Federation, "online", lambda _: online)

    def tell(site, release, protocol):
        with monkeypatch.context() as there:
            there.setattr("hedgerow.__version__", release)
            there.setattr(versions, "PROTOCOL", protocol)
            return check_in.check_in(site)

    assert tell(north, "0.0.7", versions.PROTOCOL).certificate_expires == hub.expires
    keys.generate(tmp_path / "other.key")
    assert tell(replace(north, key=keys.read_private(tmp_path / "other.key")), "6.6.6", 0) is None
    with files.running_alone(hub.folder):
        kinds, found = monitor(*listing)
        assert (kinds, found["sites"][0]["version"]) == ([], "0.0.7")
        tell(north, "0.0.1", 0)
        online.clear()
        renew_for(300, hub, monkeypatch)
        assert monitor(*listing)[0] == ["restart", "not-connected", "version"]


def test_a_running_federation_warns_daily_and_ends_when_its_certificate_does(hub, monkeypatch, capsys):
    renew_for(32, hub, monkeypatch)
    start, hours = datetime.now(UTC), []
    clock = SimpleNamespace(now=lambda _: start + timedelta(hours=len(hours)))
    for module in ("coordinator", "health", "folder"):
        monkeypatch.setattr(f"hedgerow.federation.{module}.datetime", clock)
    monkeypatch.setattr(coordinator, "time", SimpleNamespace(sleep=hours.append))
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: 3600 * len(hours)))
    with pytest.raises(BadInput, match=r"expired on .*federation renew"):
        coordinator.watch(hub, {})
    assert (len(hours), capsys.readouterr().err.count("federation renew")) == (32 * 24, 30)


@pytest.fixture
def expired(hub, north, monkeypatch):
    """A server on the hub's loopback port, which shows an expired certificate."""
    renew_for(-0.5, hub, monkeypatch)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(hub.folder / certificates.SERVER)

    def serve():
        with suppress(OSError):
            while True:
                with server.accept()[0] as connection, suppress(OSError):
                    context.wrap_socket(connection, server_side=True).close()

    with socket.create_server(("127.0.0.1", hub.local_port)) as server:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield
        server.shutdown(socket.SHUT_RDWR)
        thread.join()


@pytest.mark.usefixtures("expired")
def test_every_message_about_an_expired_certificate_names_renew(hub, north, command, monitor, monkeypatch):
    for words in (("federation", "start", "hub"), ("federation", "runs", "hub"), ("describe", "--federation", "hub")):
        status, _, errors = command(*words, *(["--out", "run"] if "describe" in words else []))
        assert (status, "federation renew" in errors) == (2, True), errors
    assert "federation renew" in monitor("federation", "list", "hub")[1]["problems"][-1]["message"]
    with pytest.raises(superlink.Unreachable, match="federation renew"):  # so the site keeps trying
        superlink.knock(f"127.0.0.1:{hub.local_port}", north.authority, north.key, None)
    monkeypatch.setattr("hedgerow.federation.folder.PATIENCE_SECONDS", 0)
    with files.running_alone(hub.folder), pytest.raises(RunFailed, match="federation renew"):
        hub.remove("north")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_under_sudo_the_service_gets_its_new_files_and_a_run_names_its_user(hub, north):
    for path in (hub.folder, *hub.folder.rglob("*")):
        os.chown(path, 1, 1)
    hub.renew().admit(hub.sites()[0])
    assert {(path.stat().st_uid, path.stat().st_gid) for path in hub.folder.rglob("*")} == {(1, 1)}
    with files.running_alone(hub.folder), pytest.raises(BadInput, match="sudo -u daemon"):
        hub.run({"job": "check", "target": "y"})
