"""The docs' examples run, their links lead somewhere, and the generated files are current."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from hedgerow.data.example import write_examples
from tools.generate import ROOT, generated

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|text|toml)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"# (\w+/\S+\.(?:py|toml))\n")
# These pages quote what their commands print.
WORKED = {"tutorial.md", "study.md"}
# An example's package is really built and installed, but offline, and not into the environment of the tests.
PIP = 'pip() { "$PYTHON" -m pip "$@" --quiet --no-index --no-deps --no-build-isolation --target installed; }; '


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    return [(language, code) for language, code in BLOCK.findall(page.read_text("utf-8")) if language in languages]


def run_examples(page, folder):
    """One process runs a page's blocks in order. A block that starts with a file's path is saved as that file."""
    script = ["import subprocess"]
    for language, code in blocks(page, "python", "sh", "toml"):
        if file := FILE.match(code):
            (folder / file[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / file[1]).write_text(code, "utf-8")
        elif language == "sh":
            script.append(f"subprocess.run(['bash', '-euo', 'pipefail', '-c', {PIP + code!r}], check=True)")
        elif language == "python":
            script.append(code)
    (folder / "examples.py").write_text("\n".join(script), "utf-8")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder / "installed"), os.environ["PYTHONPATH"]]),
    }
    return subprocess.run([sys.executable, "examples.py"], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=name_of)
def test_the_examples_run(page, tmp_path):
    """A clone has no data but the example files, which the tutorial writes for itself."""
    if page.name != "tutorial.md":
        write_examples(tmp_path / "data")
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]
    printed = " ".join((result.stdout + result.stderr).split())
    shown = [" ".join(line.split()) for _, text in blocks(page, "text") for line in text.splitlines()]
    quoted = [line for line in shown if page.name in WORKED or line.startswith("Warning: ")]
    assert [line for line in quoted if line not in printed] == [], result.stdout[-6000:]


def test_the_example_method_imports_only_what_is_promised():
    files = [code for _, code in blocks(ROOT / "docs/extending.md", "python") if code.startswith("# centroids/")]
    assert set(re.findall(r"^(?:from|import) (hedgerow\b\S*)", "".join(files), re.MULTILINE)) == {"hedgerow.extend"}


@pytest.mark.parametrize("example", ["```sh\nfalse\ntrue\n```", "```python\nassert False\n```"])
def test_a_broken_example_is_noticed(example, tmp_path):
    (page := tmp_path / "page.md").write_text(example)
    assert run_examples(page, tmp_path).returncode != 0


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each link within the repository, as its file and its anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


@pytest.mark.parametrize(("index", "folder"), [("README.md", "docs"), ("docs/benchmarks/README.md", "docs/benchmarks")])
def test_every_page_is_in_its_index(index, folder):
    assert set((ROOT / folder).glob("*.md")) - {file for file, _ in links(ROOT / index)} <= {ROOT / index}


def test_the_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text("utf-8") != content]
    assert not stale, "run `make generated`"


def test_help_groups_the_options_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hedgerow", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"COLUMNS": "200"})
    order = ("Run", "--target", "Columns", "--recode", "Validation", "--folds", "Experiments", "--labelled")
    assert re.search(".*".join(order), result.stdout, re.DOTALL)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "sklearn", "torch", "flwr", "pydantic"}


def test_the_architecture_page_names_only_files_and_functions_that_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = set(re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py)?)`", page)) - {"fit/", "hedgerow/"}
    assert len(paths) > 50
    assert [path for path in paths if not (ROOT / "hedgerow" / path).exists() and not (ROOT / path).exists()] == []
    for name, path in re.findall(r"`(?:\w+\.)?(\w+)` in `([a-z_/]+\.py)`", page):
        assert re.search(rf"\b{name}\b", (ROOT / "hedgerow" / path).read_text("utf-8")), (name, path)


@pytest.mark.parametrize(
    ("words", "text"), [(["train"], "one for each site"), (["site", "approve"], "The site's folder")], ids=str
)
def test_help_explains_the_arguments(command, words, text, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert text in command(*words, "--help")[1]
