"""Tells which files of a run folder, and of the two folders beside it, Hedgerow wrote. It replaces no others.

A file must have both the name and the start that Hedgerow gives it. Every release has written the same ones.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from hedgerow.errors import BadInput
from hedgerow.storage import owned

MODEL, ARRAYS, METRICS, SETTINGS = "model.json", "model.safetensors", "metrics.json", "settings.json"
REPORT, SITES, LEDGER, LABELS = "report.html", "sites", "ledger.txt", "labels.csv"
ADAPTATION, ADAPTATION_ARRAYS = "adaptation.json", "adaptation.safetensors"
COEFFICIENTS, COHORT, SITE_COHORTS, SURVIVAL = "coefficients.csv", "cohort.csv", "cohort-by-site.csv", "survival.csv"
TESTS, CONTRASTS, COVARIANCE = "tests.csv", "contrasts.csv", "covariance.csv"
PROGRESS, CHECKPOINTS = "progress", "checkpoints"

# How each of Hedgerow's files starts, as a regular expression.
_SIGNATURES = {
    MODEL: rb'\s*\{\s*"format":\s*\d+,\s*"method":\s*"[^"]+",\s*"sha256":\s*"[0-9a-f]{64}"',
    ARRAYS: rb"",  # it belongs to model.json, even when it is damaged
    METRICS: rb'\s*\{(?=.*?"(model_id|cohort|evaluation)":)(?=.*?"settings":)',
    SETTINGS: rb'\s*\{(?=.*"method":)(?=.*"min-category-count":)',
    REPORT: rb"(?i)\s*<!doctype html>.*Hedgerow",
}
_TABLES = {
    COEFFICIENTS: rb"target,term,estimate,std_error,",
    TESTS: rb"target,term,statistic,df,p_value\n",
    CONTRASTS: rb"target,term,within,at,estimate,",
    COVARIANCE: rb"target,term,other_term,covariance\n",
    COHORT: rb"group,column,level,statistic,value\n",
    SITE_COHORTS: rb"site,column,level,statistic,value\n",
    SURVIVAL: rb"target,group,time,at_risk,",
}
_FIRST_KEYS = {"describe": b"cohort", "evaluate": b"evaluation"}  # of the metrics of the commands that save no model
_LEDGER = rb"\Z|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC  run "  # a full disk leaves it empty
_LABELS = rb".*?source_row"
_PROGRESS = rb'.{8}\[\{"dict": \{"format": \d+, "run": "'
_ADAPTATION = rb'\s*\{\s*"format":\s*\d+,\s*"sha256":\s*"[0-9a-f]{64}",\s*"adaptation":'
_ADAPTATION_ARRAYS = rb'.{8}\{"__metadata__":\{"hedgerow":"adaptation"'

# Paths within an unfinished run: those that their name proves to be Hedgerow's, and those that a run writes to.
_ADAPTATION_FILES = f"{re.escape(ADAPTATION)}|{re.escape(ADAPTATION_ARRAYS)}"
_SITE_DRAFTS = rf"\.\d+\.{re.escape(LABELS)}|{owned.DRAFT}({_ADAPTATION_FILES})?"
_KNOWN_BY_NAME = rf"{owned.DRAFT}({PROGRESS})?|{CHECKPOINTS}/({owned.CHECKPOINT})?|{SITES}/([^/]+/({_SITE_DRAFTS})?)?"
_WRITTEN_TO = (
    rf"{PROGRESS}|{CHECKPOINTS}|{SITES}(/[^/]+/({re.escape(LEDGER)}|{re.escape(LABELS)}|{_ADAPTATION_FILES}))?"
)
_LONGEST_NAME = 255  # of a folder, on the usual file systems
_KEPT_OF_A_LONG_NAME = 200  # which leaves room for a digest of the whole


def unfinished_folder(out: Path) -> Path:
    """Give the folder where a run keeps its checkpoints until it succeeds."""
    out = out.resolve()
    return out.with_name(f"{out.name}.unfinished")


def sites_beside(out: Path) -> Path:
    """Give the folder of a simulation's ledgers, labels and adaptations. These hold rows, and `out` is shared."""
    out = out.resolve()
    return out.with_name(f"{out.name}.{SITES}")


def site_roots(out: Path) -> tuple[Path, Path]:
    """Give both places where a finished run's sites may have folders. Release 0.2.0 and earlier kept them within it."""
    return sites_beside(out), out.resolve() / SITES


def site_folder(root: Path, name: str) -> Path:
    """Give a simulated site's folder, under the `root` of all the sites' folders."""
    folder = quote(name, safe=" ").replace(".", "%2E")
    if len(folder) > _LONGEST_NAME:
        folder = f"{folder[:_KEPT_OF_A_LONG_NAME]}-{hashlib.sha256(folder.encode()).hexdigest()[:16]}"
    return root / folder


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse an `out` that exists, unless `overwrite` is set and only an earlier run's own files would be replaced."""
    beside = sites_beside(out)
    if os.path.lexists(beside) and not owned.is_folder(beside):
        raise _in_the_way(beside)
    if (beside / METRICS).exists():
        raise BadInput(f"The sites' own files would go into {beside}, which is a run folder. Choose another --out.")
    if not out.exists():
        return
    if not overwrite:
        raise BadInput(f"{out} already exists. Choose another --out, or pass --overwrite.")
    ours = owned.begins_with(out / MODEL, _SIGNATURES[MODEL]) or command_without_model(out)
    if not out.is_dir() or (any(out.iterdir()) and not ours):
        raise BadInput(f"{out} exists and is not a run folder, so --overwrite leaves it alone. Choose another --out.")
    check_replaceable(out.resolve(), map(Path, _SIGNATURES), own_files(out))


def command_without_model(out: Path) -> str | None:
    """Name the command that wrote this folder, if it is one that saves no model."""
    for command, key in _FIRST_KEYS.items():
        if owned.begins_with(out / METRICS, rb'\s*\{\s*"%b":(?=.*?"settings":)' % key):
            return command
    return None


def check_replaceable(root: Path, names: Iterable[Path], own: Iterable[Path]) -> None:
    """Refuse to write these files under `root`, if one would go through a link or replace any but the run's `own`."""
    replaceable = set(own)
    for name in names:
        for folder in reversed(name.parents[:-1]):
            if os.path.lexists(root / folder) and not owned.is_folder(root / folder):
                raise _in_the_way(root / folder)
        if os.path.lexists(root / name) and root / name not in replaceable:
            raise _in_the_way(root / name)


def own_files(out: Path) -> list[Path]:
    """List what the last run wrote in a run folder and beside it, by their resolved paths."""
    out = out.resolve()
    files = [
        out / name for name, signature in (_SIGNATURES | _TABLES).items() if owned.begins_with(out / name, signature)
    ]
    of_sites = [path for root in site_roots(out) for path in site_files(root)]
    try:
        names = [site["name"] for site in json.loads((out / METRICS).read_bytes())["sites"]]
    except (OSError, ValueError, KeyError, TypeError):
        return files + of_sites
    folders = {site_folder(root, name) for root in site_roots(out) for name in names}
    return files + [path for path in of_sites if path.parent in folders]  # a user's copy of a site's folder stays


def has_foreign_sites(out: Path) -> bool:
    """Say whether the folder beside `out` has sites' files that are not of the run in `out`, or no run is there."""
    try:
        metrics = json.loads((out / METRICS).read_bytes())
        ids = {LEDGER: str(metrics.get("run")), ADAPTATION: str(metrics.get("model_id"))}
    except (OSError, ValueError, AttributeError):
        return bool(site_files(sites_beside(out)))
    with_ids = [path for path in site_files(sites_beside(out)) if path.name in ids]
    return bool(with_ids) and not any(ids[path.name].encode() in path.read_bytes() for path in with_ids)


def site_files(root: Path) -> list[Path]:
    """List the ledgers, labels and adaptations that simulated sites wrote in their folders under `root`."""
    if not owned.is_folder(root):
        return []
    files = []
    for folder in filter(owned.is_folder, root.iterdir()):
        if owned.begins_with(folder / LEDGER, _LEDGER):
            files.append(folder / LEDGER)
            if owned.begins_with(folder / LABELS, _LABELS):
                files.append(folder / LABELS)
        if owned.begins_with(folder / ADAPTATION, _ADAPTATION):
            files += filter(owned.is_file, [folder / ADAPTATION, folder / ADAPTATION_ARRAYS])  # even damaged ones
        elif owned.begins_with(folder / ADAPTATION_ARRAYS, _ADAPTATION_ARRAYS):
            files.append(folder / ADAPTATION_ARRAYS)
    return files


def is_unfinished(out: Path) -> bool:
    """Say whether a run into `out` has left its progress."""
    folder = unfinished_folder(out)
    return owned.is_folder(folder) and owned.begins_with(folder / PROGRESS, _PROGRESS)


def check_unfinished(out: Path) -> None:
    """Refuse a folder that only has the name of an unfinished one, or a user's file where the run would write."""
    folder = unfinished_folder(out)
    if os.path.lexists(folder) and not owned.is_folder(folder):
        raise _in_the_way(folder)
    own, begun = set(_own_unfinished(folder)), is_unfinished(out)
    for path in owned.contents(folder):
        if path not in own:
            links_a_site = path.parent == folder / SITES and path.is_symlink()
            if not begun or links_a_site or re.fullmatch(_WRITTEN_TO, path.relative_to(folder).as_posix()):
                raise BadInput(
                    f"The run needs the folder {folder} for its checkpoints, but {path} is damaged or is not "
                    "Hedgerow's. Move that away, or choose another --out."
                )


def discard_unfinished(out: Path) -> None:
    """Delete an unfinished run. Its folder stays if a user has put anything else in it."""
    folder = unfinished_folder(out)
    if owned.is_folder(folder):
        owned.remove([*_own_unfinished(folder), folder])


def _own_unfinished(folder: Path) -> list[Path]:
    progress = [folder / PROGRESS] if owned.begins_with(folder / PROGRESS, _PROGRESS) else []
    return progress + site_files(folder / SITES) + owned.named(owned.contents(folder), folder, _KNOWN_BY_NAME)


def _in_the_way(path: Path) -> BadInput:
    return BadInput(f"{path} is not Hedgerow's own, so it is not replaced. Move it away, or choose another --out.")
