"""Hedgerow as it is installed elsewhere: lean, from wheels without a network, and from a git URL.

They need a package index, and the lean one follows the commands of docs/site.md.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import patients, shares
from tools.generate import ROOT

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("packaging")]
LEAN_MEGABYTES = 800
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}
FILES = "a.csv b.csv c.csv"


def shell(script, folder, status=0, **variables):
    words = ["bash", "-euc", script.replace("python3", sys.executable)]
    done = subprocess.run(words, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-3000:]
    return done.stdout + done.stderr


def documented(word, venv):
    """The commands of the page's block that has this word."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/site.md").read_text("utf-8"), re.DOTALL)
    block = next(block for block in blocks if word in block)
    return "\n".join(re.findall(r"(?m)^\$ (?:sudo )?(.*)", block)).replace("/opt/hedgerow", str(venv))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree as it is."""
    folder = tmp_path_factory.mktemp("clone")
    for name in shell("git ls-files --cached --others --exclude-standard", ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    shell("git init -q; git add .; git -c user.name=test -c user.email=test@example.org commit -qm all", folder)
    return folder


@pytest.fixture(scope="module")
def lean(clone, tmp_path_factory):
    """A site's installation, from nothing but a folder of wheels."""
    machine = tmp_path_factory.mktemp("machine")
    shell(documented("pip wheel", machine / "unused"), clone)
    shutil.move(clone / "wheels", machine)
    shell(documented("--no-index", machine / "venv"), machine, **OFFLINE)
    return machine / "venv"


@pytest.fixture
def work(tmp_path):
    for name, frame in zip(FILES.split(), shares(patients(300)), strict=True):
        frame.to_csv(tmp_path / name, index=False)
    return tmp_path


def assert_trains(venv, work):
    shell(f"{venv}/bin/hedgerow train {FILES} --target y --out run", work)
    assert json.loads((work / "run/metrics.json").read_text())["scores"]["y"]["accuracy"] > 0.8
    assert shell(f"{venv}/bin/python -c 'import hedgerow; print(hedgerow.__file__)'", work).startswith(str(venv))


def test_a_lean_site_is_small_and_has_the_locks_versions(lean):
    megabytes = int(shell(f"du -s --block-size=1000000 {lean}", lean).split()[0])
    print(f"A lean site takes {megabytes} MB.")
    assert megabytes < LEAN_MEGABYTES
    listed = shell(f"{lean}/bin/pip list --format freeze", lean).lower().split()
    unlocked = set(listed) - set((ROOT / "requirements.lock").read_text().lower().split())
    assert {line.partition("==")[0] for line in unlocked} <= {"hedgerow", "pip", "setuptools"}
    assert not {line.partition("==")[0] for line in listed} & {"torch", "ray"}


def test_a_lean_site_from_wheels_trains_describes_and_estimates(lean, work):
    assert_trains(lean, work)
    shell(f"{lean}/bin/hedgerow describe {FILES} --by y --out cohort", work)
    shell(f"{lean}/bin/hedgerow train {FILES} --target y --method glm --out glm", work)
    assert (work / "cohort/cohort.csv").exists() and (work / "glm/coefficients.csv").exists()
    for option, lacking in {"--method tabfedsl": "torch", "--engine flower": "Ray"}.items():
        said = shell(f"{lean}/bin/hedgerow train {FILES} --target y --out refused {option}", work, status=2)
        assert lacking in said and "Round" not in said


def test_a_git_url_runs_the_main_job(lean, clone, work):
    """It takes the lean site's packages, since PyTorch alone would be most of the test's time."""
    (packages,) = lean.glob("lib/*/site-packages")
    shell(f"python3 -m venv venv; venv/bin/pip install --quiet --no-deps git+{clone.as_uri()}", work)
    (own,) = work.glob("venv/lib/*/site-packages")
    (own / "lean.pth").write_text(str(packages))
    assert_trains(work / "venv", work)
