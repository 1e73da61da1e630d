"""The set-up commands, as far as they go without starting a service."""

import os
import re
import socket
import ssl
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.x509 import verification
from typer.testing import CliRunner

from hedgerow.cli.federation import app as federation_commands
from hedgerow.cli.federation import site_app as site_commands
from hedgerow.engines import superlink
from hedgerow.engines.services import flower_environment, free_port
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation import certificates, coordinator, files, keys, trial
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.keys import SiteKey
from hedgerow.federation.site import Membership, create_site

AWKWARD = 'St Mary\'s "Nord" $HOME 100%; {é}'


@pytest.fixture
def federation(tmp_path):
    return Federation.create(tmp_path / "hub", Address("hub.example.org", 8443), free_port())


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n1,a\n2,b\n")
    return path


@pytest.fixture
def new_site(tmp_path, federation, table):
    def make(name, folder=None):
        return create_site(tmp_path / (folder or name), name, table, federation.address, federation.authority)

    return make


def invoke(commands, *words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False).stdout


def verify(federation, name):
    store = verification.Store([certificates.read(federation.authority)])
    verifier = verification.PolicyBuilder().store(store).build_server_verifier(x509.DNSName(name))
    return verifier.verify(certificates.read(federation.folder / "server.pem"), [])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("hub.example.org", "hub.example.org:8443"),
        (" HTTPS://Hub.Example.org:9000/ ", "hub.example.org:9000"),
        ("198.51.100.7:443", "198.51.100.7:443"),
        ("[2001:db8::1]:9000", "[2001:db8::1]:9000"),
    ],
)
def test_addresses_are_read_as_typed(typed, meant):
    assert str(Address.parse(typed)) == meant


@pytest.mark.parametrize(
    "typed", ["", "hub:0", "hub:70000", "0.0.0.0", "[::]", "[:::]", "1.2.3.999", "a..b", "a;b", "http://hub", "-hub"]
)
def test_an_address_that_cannot_be_dialled_is_refused(typed):
    with pytest.raises(BadInput, match="not an address"):
        Address.parse(typed)


def test_the_server_certificate_is_valid_for_its_name_alone(federation):
    assert len(verify(federation, "hub.example.org")) == 2
    with pytest.raises(verification.VerificationError):
        verify(federation, "other.example.org")


def test_renewal_keeps_the_authority_and_can_move_the_address(federation):
    authority, server = federation.authority.read_bytes(), (federation.folder / "server.pem").read_bytes()
    invoke(federation_commands, "renew", federation.folder, "--address", "new.example.org:9443")
    renewed = Federation.open(federation.folder)
    assert renewed.address == Address("new.example.org", 9443)
    assert renewed.authority.read_bytes() == authority
    assert (renewed.folder / "server.pem").read_bytes() != server
    assert renewed.expires > datetime.now(UTC) + timedelta(days=365)
    assert len(verify(renewed, "new.example.org")) == 2
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(renewed.folder / "server.pem")


def test_private_keys_are_private_and_stay_where_they_were_made(tmp_path, federation, new_site):
    federation.admit(SiteKey.read(new_site("north")))
    private = [path for path in tmp_path.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    names = {path.relative_to(tmp_path).as_posix() for path in private}
    assert names == {"hub/ca.key", "hub/server.pem", "north/site.key"}
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}


def test_no_key_is_ever_overwritten(federation, new_site):
    new_site("north")
    with pytest.raises(BadInput, match="not empty"):
        new_site("north")
    with pytest.raises(BadInput, match="not empty"):
        Federation.create(federation.folder, federation.address)


def test_the_commands_create_admit_list_and_remove(tmp_path, table):
    hub, folder = tmp_path / "hub", tmp_path / "site"
    created = invoke(federation_commands, "create", hub, "--address", "hub.example.org", "--local-port", free_port())
    options = ["--name", AWKWARD, "--data", table, "--server", "hub.example.org", "--ca", hub / "ca.crt"]
    joined = invoke(site_commands, "create", folder, *options)
    assert created.splitlines()[-1] in joined
    fingerprint = re.search(r"SHA256:\S+", joined)[0]
    assert fingerprint in invoke(federation_commands, "admit", hub, folder / f"{AWKWARD}.pub")
    assert f"{AWKWARD}  offline  {fingerprint}" in invoke(federation_commands, "list", hub)
    invoke(federation_commands, "remove", hub, AWKWARD.upper())
    assert fingerprint not in invoke(federation_commands, "list", hub)
    with pytest.raises(BadInput, match="No site is called"):
        invoke(federation_commands, "remove", hub, "../ca")


def test_a_key_that_was_renamed_and_saved_on_windows_is_the_same_site(tmp_path, new_site):
    original = new_site("Zürich Nord")
    mailed = tmp_path / "key (1).txt"
    mailed.write_text(original.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert SiteKey.read(mailed) == SiteKey.read(original)


def test_admitting_twice_changes_nothing_and_a_taken_name_or_key_is_refused(federation, new_site):
    north = SiteKey.read(new_site("north"))
    federation.admit(north)
    federation.admit(north)
    for rival in (SiteKey.read(new_site("North", "second")), SiteKey("south", north.key)):
        with pytest.raises(BadInput, match="already belongs to the site 'north'"):
            federation.admit(rival)
    assert federation.sites() == [north]


def test_the_wrong_kind_of_key_file_is_named(tmp_path, table, new_site):
    with pytest.raises(BadInput, match="is a private key"):
        SiteKey.read(new_site("north").with_name("site.key"))
    key = ed25519.Ed25519PrivateKey.generate().public_key()
    other = tmp_path / "id.pub"
    other.write_bytes(key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH) + b" me")
    for path in (other, table):
        with pytest.raises(BadInput, match="not a site's key"):
            SiteKey.read(path)


@pytest.mark.parametrize("name", ["", " ", "../up", "a/b", ".hidden", "two\nlines", "\x1b[31m", "x" * 61])
def test_a_name_that_cannot_name_a_file_is_refused(tmp_path, new_site, name):
    with pytest.raises(BadInput, match="cannot name a site"):
        new_site(name, "site")
    assert not (tmp_path / "site").exists()


def test_a_site_needs_its_table_and_the_authority(tmp_path, federation, table):
    for data, authority, message in [
        (tmp_path / "absent.csv", federation.authority, "no file .*absent.csv"),
        (table, table, "holds no certificate"),
        (table, federation.folder / "server.pem", "not an authority's"),
    ]:
        with pytest.raises(BadInput, match=message):
            create_site(tmp_path / "site", "north", data, federation.address, authority)
    assert not (tmp_path / "site").exists()


def test_names_and_paths_stay_text_in_every_file_written(tmp_path, table):
    base = tmp_path / f"{AWKWARD}\\\nUser=root"
    federation = Federation.create(base / "hub", Address("hub.example.org", 8443))
    create_site(base / "site", AWKWARD, table, federation.address, federation.authority)
    assert Membership.read(base / "site").name == AWKWARD
    link = tomllib.loads((base / "hub/flower/config.toml").read_text("utf-8"))["superlink"]["hedgerow"]
    assert link["root-certificates"] == str(base / "hub/ca.crt")
    assert str(tmp_path) not in (base / "hub/nginx.conf").read_text()
    unit = (base / "site/hedgerow-site.service").read_text("utf-8").splitlines()
    (start,) = [line for line in unit if line.startswith("ExecStart=:")]
    assert start.endswith(rf'''"{tmp_path}/St Mary's \x22Nord\x22 $HOME 100%%; {{é}}\x5c\x0aUser=root/site"''')


def test_a_folder_runs_once_at_a_time(tmp_path):
    with files.running_alone(tmp_path), pytest.raises(BadInput, match="already running"):
        files.running_alone(tmp_path).__enter__()


def test_a_removal_that_the_running_superlink_never_heard_of_is_not_called_done(federation, new_site, monkeypatch):
    federation.admit(SiteKey.read(new_site("north")))
    monkeypatch.setattr("hedgerow.federation.folder.PATIENCE_SECONDS", 0)
    with files.running_alone(federation.folder), pytest.raises(RunFailed, match="cannot be told who is admitted"):
        federation.remove("north")


def test_a_start_names_a_taken_port_or_an_expired_certificate(federation, monkeypatch):
    federation = federation.renew(Address("localhost", free_port()))
    taken = federation.local_port
    with socket.create_server(("127.0.0.1", taken)), pytest.raises(BadInput, match=f"Cannot listen on port {taken}"):
        coordinator.serve(federation)
    monkeypatch.setattr(certificates, "SERVER_DAYS", 0)
    with pytest.raises(BadInput, match=r"expired on .*federation renew"):
        coordinator.serve(federation.renew())


def test_a_run_needs_sites_and_a_running_federation(federation, new_site):
    with pytest.raises(BadInput, match="has no sites yet"):
        federation.run({"target": ["y"]})
    federation.admit(SiteKey.read(new_site("north")))
    with pytest.raises(RunFailed, match="is not running"):
        federation.run({"target": ["y"]})


def test_a_site_does_not_start_with_a_fault_in_its_folder(tmp_path, table, new_site):
    folder = new_site("north").parent
    (folder / "site.key").write_text("not a key")
    with pytest.raises(BadInput, match="not a site's private key"):
        Membership.read(folder)
    table.unlink()
    with pytest.raises(BadInput, match=r"table\.csv, which is missing"):
        Membership.read(folder)
    with pytest.raises(BadInput, match="is not a site"):
        Membership.read(tmp_path)


def test_a_trial_admits_one_site_for_each_file(tmp_path, table):
    other = tmp_path / "other.csv.gz"
    other.touch()
    with pytest.raises(BadInput, match="both make a site called 'table'"):
        trial.create(tmp_path / "trial", [table, table])
    federation = trial.create(tmp_path / "trial", [table, other])
    assert [site.name for site in federation.sites()] == ["other", "table"]
    assert federation.address.ip.is_loopback


def test_a_site_does_not_use_a_web_proxy_between_its_own_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "intranet")
    assert flower_environment(tmp_path, outbound=True)["no_proxy"] == "intranet,127.0.0.1,localhost"


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks", "socks4"])
def test_a_socks_proxy_does_not_stop_a_local_command(tmp_path, monkeypatch, command, scheme):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{free_port()}")
    Federation.create(tmp_path / "centre", Address("127.0.0.1", 8443), free_port())
    status, output, _ = command("federation", "list", "centre")
    assert (status, "not running" in output) == (1, True)
    assert "no_proxy" not in os.environ or "*" not in os.environ["no_proxy"]


@pytest.mark.parametrize(("scheme", "error"), [("socks5", superlink.Unreachable), ("socks4", BadInput)])
def test_a_site_takes_a_socks5_proxy_and_names_the_variable_of_one_that_it_cannot(tmp_path, monkeypatch, scheme, error):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:secret@127.0.0.1:{free_port()}")
    federation = Federation.create(tmp_path / "centre", Address("127.0.0.1", 8443))
    keys.generate(tmp_path / "key")
    with pytest.raises(error, match="ALL_PROXY" if error is BadInput else "refused") as raised:
        superlink.knock(f"127.0.0.2:{free_port()}", federation.authority, keys.read_private(tmp_path / "key"), None)
    assert "secret" not in str(raised.value)
