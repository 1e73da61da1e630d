"""The systemd units: what they forbid, whom they run as, and that systemd takes them."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from hedgerow.federation import units
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.site import create_site


@pytest.fixture(autouse=True)
def an_ordinary_machine(monkeypatch):
    monkeypatch.setattr(units, "_GPU", Path("/no/such/device"))
    monkeypatch.setattr(units, "_TEMPORARY", (Path("/scratch"),))  # the tests' own folders are in /tmp


def settings(unit, key):
    return re.findall(rf"(?m)^{key}=(.*)", unit)


def test_a_site_writes_only_in_its_folders_and_is_never_cut_off_from_its_files(tmp_path):
    unit = units.site_unit(tmp_path, Path("/srv/work"), [Path("/srv/table.csv")])
    assert settings(unit, "ReadWritePaths") == [f'"{tmp_path}"', '"/srv/work"']
    assert (settings(unit, "ProtectSystem"), settings(unit, "PrivateTmp")) == (["strict"], ["yes"])
    unit = units.site_unit(tmp_path, tmp_path / "work", [Path("/scratch/table.csv")])
    assert (settings(unit, "PrivateTmp"), settings(unit, "ReadWritePaths")) == ([], [f'"{tmp_path}"', '"/scratch"'])


def test_a_gpu_and_a_low_port_stay_within_reach(tmp_path, monkeypatch):
    assert settings(units.federation_unit(tmp_path, 443), "AmbientCapabilities") == ["CAP_NET_BIND_SERVICE"]
    assert settings(units.federation_unit(tmp_path, 8443), "CapabilityBoundingSet") == [""]
    assert settings(units.site_unit(tmp_path, tmp_path, []), "PrivateDevices") == ["yes"]
    monkeypatch.setattr(units, "_GPU", tmp_path)
    assert not settings(units.site_unit(tmp_path, tmp_path, []), "(?:PrivateDevices|ProtectClock)")


@pytest.mark.parametrize(("owner", "user", "is_advised"), [(0, "hedgerow", True), (1, "daemon", False)])
def test_the_unit_runs_as_the_folders_owner_but_never_as_root(owner, user, is_advised):
    folder = SimpleNamespace(stat=lambda: SimpleNamespace(st_uid=owner))
    assert settings(units.federation_unit(folder, 8443), "User") == [user]
    assert ("chown -R hedgerow:" in " ".join(units.advice_to_root(folder))) == is_advised


def test_the_commands_print_the_units_that_create_wrote(command, tmp_path):
    advice = command("federation", "create", "hub", "--address", "hub.example.org")[2]
    assert ("useradd" in advice) == (os.geteuid() == 0)
    Path("rows.csv").touch()
    create_site(Path("north"), "north", Path("rows.csv"), Address("hub.example.org", 8443), Path("hub/ca.crt"))
    for role, folder in {"federation": "hub", "site": "north"}.items():
        assert command(role, "unit", folder)[1] == Path(folder, f"hedgerow-{role}.service").read_text()


@pytest.mark.deployment
@pytest.mark.parametrize(("role", "most_exposure"), [("site", 20), ("federation", 25)])
def test_systemd_accepts_the_units_and_rates_them_well(tmp_path, role, most_exposure):
    if shutil.which("systemd-analyze") is None:
        pytest.skip("needs systemd")
    hub = Federation.create(tmp_path / 'St Mary\'s "hub" 100%', Address("hub.example.org", 8443))
    create_site(tmp_path / "north \\ é", "north", hub.authority, hub.address, hub.authority)
    (unit,) = tmp_path.glob(f"*/hedgerow-{role}.service")
    unit = shutil.copy(unit, tmp_path)  # it takes a colon or a space in a path for a separator
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, "hedgerow-" in verified.stdout + verified.stderr) == (0, False), verified.stderr
    rate = ["systemd-analyze", "security", "--offline=true", f"--threshold={most_exposure}", unit]
    rated = subprocess.run(rate, capture_output=True, text=True)
    assert rated.returncode == 0, rated.stdout
