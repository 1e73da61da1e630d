"""Unusual installations: `pip install --user`, no Ray, no PyTorch, Windows, and another package's broken method."""

import os
import shutil
import site
import sys
import tomllib
from pathlib import Path

import pytest

from hedgerow.engines import launcher
from hedgerow.engines.services import flower_environment
from hedgerow.federation.units import site_unit
from tests.support import patients
from tools.generate import ROOT

TRAIN = ("train", "table.csv", "--target", "y", "--folds", "0", "--out", "run")


def install(packages, name, **files):
    (record := packages / f"{name}-1.0.dist-info").mkdir(parents=True)
    for file, text in {"METADATA": f"Name: {name}\nVersion: 1.0\n", **files}.items():
        (record / file).write_text(text)


def test_flowers_commands_are_found_in_a_users_folder_without_a_path(tmp_path, monkeypatch):
    packages, program = tmp_path / "lib/python3/site-packages", tmp_path / "bin/flower-superlink"
    install(packages, "flwr", RECORD="../../../bin/flower-superlink,,\n")
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setattr(os, "environ", {"PATH": "/usr/bin"})
    assert shutil.which(program.name, path=flower_environment(tmp_path)["PATH"]) == str(program)

    monkeypatch.setattr(site, "USER_BASE", str(tmp_path))
    monkeypatch.setattr(site, "USER_SITE", str(packages))
    assert f'\nEnvironment="PYTHONUSERBASE={tmp_path}"\nExecStart=' in site_unit(tmp_path, tmp_path, [])


def test_the_flower_engine_is_refused_at_once_without_ray(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, _, errors = command(*TRAIN, "--engine", "flower")
    assert (status, "needs Ray" in errors, list(Path().iterdir())) == (2, True, [])


def test_the_method_that_needs_pytorch_is_refused_in_the_first_round_without_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    patients(40).to_csv("table.csv", index=False)
    status, _, errors = command(*TRAIN, "--method", "tabfedsl")
    assert (status, "needs the package torch" in errors, "Round" in errors) == (2, True, False)


def test_the_lean_requirements_are_all_the_dependencies_but_pytorch_and_ray():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    lean = (ROOT / "requirements-site.txt").read_text("utf-8").splitlines()
    assert sorted(each.partition(">")[0] for each in set(wanted) - set(lean)) == ["flwr[simulation]", "torch"]


@pytest.mark.parametrize(
    "arguments", [(*TRAIN, "--engine", "flower"), (*TRAIN, "--federation", "hub"), ("site", "start", "north")]
)
def test_windows_is_told_what_it_cannot_run(command, monkeypatch, arguments):
    monkeypatch.setattr("hedgerow.engines.installation.sys", type("sys", (), {"platform": "win32"}))
    status, _, errors = command(*arguments)
    assert (status, "on Windows" in errors) == (2, True)


@pytest.mark.parametrize(
    "source",
    [
        "import a_package_that_is_gone",
        "raise SystemExit(3)",
        "OTHER = 1",
        "METHOD = 1",
        "from hedgerow.extend import Method, Settings\nMETHOD = Method(Settings, 'a_module_that_is_gone')",
    ],
)
def test_a_broken_method_stops_only_the_runs_that_choose_it(command, tmp_path, monkeypatch, source):
    install(tmp_path, "broken", **{"entry_points.txt": "[hedgerow.methods]\nbroken = broken_method:METHOD\n"})
    Path("broken_method.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "broken_method", raising=False)
    monkeypatch.setattr(shutil, "copytree", lambda *_, **__: None)
    patients(40).to_csv("table.csv", index=False)
    assert "rounds" in (launcher.stage_app(tmp_path / "app") / "pyproject.toml").read_text()
    assert "no key 'sead'" in command(*TRAIN, "--set", "sead=1")[2]
    status, _, errors = command(*TRAIN, "--method", "broken")
    assert (status, "The method 'broken' cannot be loaded" in errors) == (2, True)
