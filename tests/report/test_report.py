"""The report and the terminal's scores: what they say, and how a browser lays the page out."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from hedgerow.engines.embedded import train
from hedgerow.report import plots
from hedgerow.report.cautions import cautions
from hedgerow.report.pages import model_page
from hedgerow.report.terminal import print_scores
from tests.support import patients, shares

MARKUP = '<img src=x onerror="document.title=1">{{7*7}}[red]'
LONG = "Universit\N{LATIN SMALL LETTER A WITH DIAERESIS}tsklinikum" * 5


def awkward():
    frame = patients().rename(columns={"dose": f"dose{MARKUP}", "age": LONG, "y": f"y{MARKUP}"})
    frame = frame.replace("yes", f"yes</text>{MARKUP}").assign(**{f"id{MARKUP}": [f"row {n}" for n in range(240)]})
    return dict(zip((f"a{MARKUP}", LONG, "c\x1b[2J"), shares(frame), strict=True)), {"target": f"y{MARKUP}"}


def study():
    frame = patients(300).rename(columns={"age": LONG})
    frame.loc[::10, LONG] = np.nan
    keys = {"target": "y", "method": "glm", "penalty": 0, "by": "ward", "term": "dose", "where": "dose>-1"}
    return [frame], keys | {"sites": 2}


CASES = {
    "binary": lambda: (shares(patients()), {"target": "y", "folds": 2}),
    "many classes": lambda: ([patients(300, classes=25)], {"target": "y", "sites": 2, "masking": True}),
    "two targets": lambda: (shares(patients().assign(z=patients(classes=3)["y"]), 2), {"target": ["y", "z"]}),
    "many sites": lambda: ([patients(300)], {"target": "y", "sites": 22, "topology": "ring", "perturb": False}),
    "one site": lambda: ([patients()], {"target": "y"}),
    "no baselines": lambda: (shares(patients()), {"target": "y", "baselines": False, "leave-site-out": True}),
    "not validated": lambda: (shares(patients()), {"target": "y", "folds": 0}),
    "awkward text": awkward,
    "study": study,
}


@cache
def run_of(case):
    sources, config = CASES[case]()
    return train(sources, {"folds": 1, "penalty": 10} | config)


@cache
def page_of(case):
    run = run_of(case)
    return model_page(json.loads(json.dumps(run.metrics)), run.model)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


@pytest.mark.parametrize(
    ("case", "phrases"),
    [
        (
            "binary",
            ["alone → adapted", "Choosing a threshold", "2-fold cross-validation", "Sums were not masked"],
        ),
        ("many classes", ["the 20 commonest of 25 classes", "By class", "Sums were masked", "few events"]),
        ("two targets", ["Hamming loss", "Semi-exact match", "By class", "Choosing a threshold"]),
        pytest.param(
            "many sites",
            ["10 more sites", "Yes, for", "with 22 links", "dealt to 22 sites in a simulation"],
            marks=pytest.mark.slow,
        ),
        ("one site", ["nothing to join", "Federated logistic regression"]),
        ("no baselines", ["baselines=false", "without any of that site's labels", "At a new site", "Paule"]),
        ("not validated", ["--folds 0", "The model was not validated"]),
    ],
)
@pytest.mark.slow
def test_the_page_says_what_was_run(case, phrases, capsys):
    text, run = text_of(page_of(case)), run_of(case)
    audit = [run.metrics["model_id"], run.metrics["sites"][0]["fingerprint"], run.model.predictor.describe()]
    accuracies = [scores["accuracy"] for scores in run.metrics["scores"].values()]
    for phrase in (*phrases, *audit, *(f"{accuracy:.1%}" for accuracy in accuracies)):
        assert phrase in text
    assert not re.search(r"\b(nan|None|inf)\b", page_of(case))
    print_scores(run.metrics)
    printed = capsys.readouterr().out
    assert all(f"{accuracy:.3f}" in printed for accuracy in accuracies)


def test_the_answer_comes_first():
    sections = re.findall('<section id="(.*?)"', page_of("binary"))
    assert sections == ["summary", "warnings", "joining", "scores", "columns", "network", "methods", "audit"]


@pytest.mark.slow
def test_a_study_opens_with_its_estimates_and_accounts_for_every_row():
    page, (frame,) = page_of("study"), study()[0]
    assert re.findall('<section id="(.*?)"', page)[:3] == ["estimates", "warnings", "methods"]
    kept = frame[frame["dose"] > -1]
    steps = (
        "One table was dealt",
        f"Of 300 rows, the inclusion criteria kept {len(kept)}",
        f"{kept[LONG].isna().sum()} rows were dropped",
        f"That left {kept[LONG].count()} complete rows",
        "compared by Cochran's Q",
    )
    assert re.search(".*".join(steps), text_of(page))


def test_users_text_stays_text(capsys):
    page = page_of("awkward text")
    assert "<img" not in page
    assert f"yes</text>{MARKUP}" in text_of(page)
    print_scores(run_of("awkward text").metrics)
    printed = capsys.readouterr().out
    assert f"a{MARKUP}" in printed
    assert "\x1b" not in printed


def test_a_withheld_site_is_shown_as_withheld(capsys):
    run = run_of("binary")
    metrics = json.loads(json.dumps(run.metrics))
    metrics["site_scores"]["site-2"] = None
    del metrics["joining"]["y"]["sites"]["site-2"]
    assert text_of(model_page(metrics, run.model)).count("site-2 withheld") >= 2
    print_scores(metrics)
    assert re.search(r"site-2 +withheld", capsys.readouterr().out)


def test_shuffled_labels_read_as_no_detectable_gain():
    frame = patients().assign(y=np.random.default_rng(0).permutation(patients()["y"].to_numpy()))
    run = train(shares(frame), {"target": "y", "folds": 2})
    page = model_page(run.metrics, run.model)
    assert "<strong>No detectable gain.</strong>" in page
    assert 'class="mark gain"' not in page


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"sensitivity": 0.33}, "finds only 33%"),
        ({"auc": 0.9, "auc_within_sites": 0.7}, "telling the sites apart"),
    ],
)
def test_misleading_scores_come_with_a_warning(change, phrase):
    metrics = json.loads(json.dumps(run_of("binary").metrics))
    assert not any(phrase in caution for caution in cautions(metrics))
    metrics["scores"]["y"] |= change
    metrics["scores"]["y"]["intervals"]["auc_within_sites"] = [0.6, 0.8]
    assert any(phrase in caution for caution in cautions(metrics))


@pytest.mark.parametrize("values", [[0.0], [1.0, 1.0], [3.0, 1e-9, 0.0], [float("inf"), 2.0], list(range(5000))])
def test_any_trace_is_drawn_inside_its_picture(values):
    points = re.search('points="([^"]*)" class="curve', plots.convergence("trace", values)).group(1)
    coordinates = np.array([point.split(",") for point in points.split()], dtype=float)
    assert ((coordinates >= 0) & (coordinates <= (320, 220))).all()
    assert len(coordinates) <= plots.MOST_POINTS


@pytest.mark.slow
def test_a_run_without_a_target_has_a_report():
    run = train(shares(patients().drop(columns="y")), {"method": "tabfedsl", "rounds": 2})
    text = text_of(model_page(run.metrics, run.model))
    assert "it had no target" in text
    assert "Convergence: FedAvg loss" in text


@pytest.mark.slow
def test_scoring_and_the_report_load_no_heavy_library(tmp_path):
    patients().to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import sys; from hedgerow.engines.embedded import train;"
        "train(['rows.csv'], {'target': 'y', 'sites': 2, 'folds': 2}).save('run');"
        "print([name for name in ('sklearn', 'scipy.stats', 'matplotlib', 'torch') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "[]"


# The page forbids scripts, so an outer page measures it, in frames as wide as a desktop and a phone.
MEASURE = """<body><script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(each => each.open = true);
  const pokesOut = text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return ["left", "top"].some(side => inner[side] < outer[side] - 3)
      || ["right", "bottom"].some(side => inner[side] > outer[side] + 3);
  };
  return {
    name: frame.name,
    plots: all("svg.plot").filter(plot => plot.getBoundingClientRect().height > 50).length,
    faults: [
      ...all("script, img, link, iframe, [src], [href]:not([href^='#'])").map(each => each.outerHTML),
      ...all("nav a").filter(link => !page.querySelector(link.getAttribute("href"))).map(link => link.outerHTML),
      ...all("svg text").filter(pokesOut).map(text => "cut off: " + text.textContent),
      ...(page.documentElement.scrollWidth > frame.clientWidth ? ["scrolls sideways"] : []),
    ],
  };
}));
</script>"""


@pytest.mark.slow
@pytest.mark.browser
def test_a_browser_lays_out_every_kind_of_report(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on the PATH")
    frames = [
        f'<iframe name="{case}" width="{width}" height="900" srcdoc="{html.escape(page_of(case))}"></iframe>'
        for case in CASES
        for width in (1200, 390)
    ]
    (tmp_path / "outer.html").write_text('<meta charset="utf-8">' + MEASURE + "".join(frames), "utf-8")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [
        "--headless",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(f"--disable-{each}" for each in quiet),
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", (tmp_path / "outer.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=240, check=True).stdout
    measured = json.loads(html.unescape(re.search("<body>(.*)</body>", dumped, re.DOTALL).group(1)))
    assert len(measured) == len(frames)
    assert [(each["name"], each["faults"]) for each in measured if each["faults"]] == []
    assert all(each["plots"] >= (2 if each["name"] == "not validated" else 5) for each in measured)
