"""What a site's people see: its policy file, status, ledger, log and own report."""

import json
import re
import time
import tomllib
from types import SimpleNamespace

import pytest

from hedgerow.engines import embedded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.engines.superlink import Submitted
from hedgerow.errors import BadInput
from hedgerow.federation import keys, supernode, trial
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.policy_text import FURTHER_RULES, SAFE_RULES, STRICT_RULES
from hedgerow.federation.site import create_site, read_config
from hedgerow.messages import size_of
from hedgerow.node.ledger import Follower
from hedgerow.node.policy import Policy
from hedgerow.report.tables import estimate_text
from hedgerow.settings import keys_of
from tests.node.recording import raw, recording
from tests.support import QUICK, patients, seeded_key, shares, site_configs

CHECK = {"job": "check", "target": "y", "method": "glm"}


@pytest.fixture
def create(tmp_path):
    federation = Federation.create(tmp_path / "St Mary's hub 100%", Address("hub.example.org", 8443))

    def make(name, frame, strict):
        frame.to_csv(table := tmp_path / f"{name}.csv", index=False)
        connection, rules = (federation.address, federation.authority), STRICT_RULES if strict else {}
        return create_site(tmp_path / name, name, table, *connection, rules=rules).parent

    return make


def test_a_strict_site_has_masking_floors_caps_installed_code_and_approval(create):
    policy = read_config(create("north", patients(5), strict=True)).policy
    assert (policy.require_masking, policy.installed_code_only, policy.require_approval) == (True, True, True)
    assert min(policy.min_sites, policy.min_category_count, policy.min_labelled_rows) >= 3
    assert (policy.max_levels, policy.max_features_per_row) == (40, None)
    assert (policy.allow_leave_site_out, policy.allow_going_on_without) == (False, False)


def test_a_site_made_without_flags_shows_the_safe_rules_and_all_others_as_comments(create):
    path = (folder := create("north", patients(5), strict=False)) / "site.toml"
    text = path.read_text("utf-8")
    assert read_config(folder).policy == Policy()
    assert "policy" not in tomllib.loads(text)  # so a script can still append the table, or a key
    assert {rule.key for rule in (*SAFE_RULES, *FURTHER_RULES)} == set(keys_of(Policy))
    assert {rule.key: rule.value for rule in SAFE_RULES}.items() <= Policy().as_config().items()
    path.write_text(re.sub(r"^# (?=[\w-]+ = |\[policy\]$)", "", text, flags=re.MULTILINE))
    assert read_config(folder).policy.model_fields_set == set(Policy.model_fields)
    path.write_text(text.replace("# min-sites", "min-sites"))
    with pytest.raises(BadInput, match=r"'min-sites': a rule must stand below the line \[policy\]"):
        read_config(folder)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('evaluation-data = "new.csv"', r"'policy.evaluation-data': it is no rule, so it must stand above the line"),
        ("allow-were = false", r"'policy.allow-were': there is no such rule. Did you mean 'allow-where'\?"),
        ("require-differential-privacy = true", "'policy': require-differential-privacy needs an epsilon-budget"),
    ],
)
def test_a_faulty_line_at_the_end_of_a_strict_file_is_explained(create, line, message):
    with ((folder := create("north", patients(5), strict=True)) / "site.toml").open("a") as file:
        file.write(line)
    with pytest.raises(BadInput, match=message):
        read_config(folder)


def test_a_trusting_site_allows_everything_and_is_told_what_that_means(tmp_path, command):
    Federation.create(tmp_path / "hub", Address("hub.example.org", 8443))
    patients(5).to_csv("rows.csv")
    words = "--name", "north", "--data", "rows.csv", "--server", "hub.example.org", "--ca", "hub/ca.crt"
    assert command("site", "create", "both", *words, "--trusting", "--strict")[0] == 2
    assert not (tmp_path / "both").exists()
    assert "can run any code on this machine" in command("site", "create", "open", *words, "--trusting")[1]
    assert "Policy: no rules\nThe site runs whatever code" in command("site", "status", "open")[1]
    assert "waits until you approve" in command("site", "create", "safe", *words)[1]
    assert "min-sites=3, min-category-count=3, allow-leave-site-out=false" in command("site", "status", "safe")[1]


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, pytest.param(3, marks=pytest.mark.extended)])
def test_a_trial_runs_unasked_among_the_sites_that_it_has(tmp_path, monkeypatch, count):
    monkeypatch.setattr(keys, "generate", lambda path: seeded_key(path, "abc".index(path.parent.name)))
    tables = [tmp_path / f"{name}.csv" for name in "abc"[:count]]
    for table, rows in zip(tables, shares(patients(60), count), strict=True):
        rows.to_csv(table, index=False)
    trial.create(tmp_path / "demo", tables)
    sites = sorted(tmp_path.glob("demo/trial/*/site.toml"))
    assert run_as_deployed(sites, {"job": "describe", "use": "ward"}).metrics["masked"] == (count > 1)
    with pytest.raises(BadInput, match="rule 'min-category-count'"):
        run_as_deployed(sites, {"job": "describe", "min-category-count": 1})


def test_stopping_all_runs_by_a_wrong_name_does_not_say_that_none_is_under_way(tmp_path, monkeypatch, command):
    Federation.create(tmp_path / "centre", Address.parse("127.0.0.1:8443"))
    going = Submitted(1, "hedgerow/hedgerow", "", "running", ended=False, config={"run": "first"})
    monkeypatch.setattr(Federation, "runs", lambda _: [going])
    status, _, errors = command("federation", "stop", tmp_path / "centre", "frist", "--all")
    assert (status, "No run called 'frist'" in errors) == (2, True)


def test_status_ledger_and_log_tell_of_each_run_and_their_totals_are_those_on_the_wire(tmp_path, wire, command):
    log, sites = recording(wire), site_configs(tmp_path, shares(patients(60)), {1: {"min-sites": 3}})
    follower, folder = Follower(tmp_path / "b/work/ledger.txt"), tmp_path / "b"
    assert "Nothing has left" in command("site", "ledger", folder)[1]
    metrics = embedded.run_as_deployed(sites, CHECK).metrics
    news = list(follower.news())
    assert news[0].endswith("asked to check with glm at 3 sites, for 'y'")
    assert "finished" in news[-1]
    assert [int(re.search(r"round (\d+), sent", line)[1]) for line in news[1:-1]] == [*range(1, metrics["rounds"] + 1)]
    with pytest.raises(BadInput):
        embedded.run_as_deployed(sites[:2], CHECK)

    status, ledger = (command("site", what, folder)[1] for what in ("status", "ledger"))
    assert re.search(r"(?s)'b' is not running.*min-sites=3.*finished.*stopped: .*'min-sites'", status)
    total = int(re.search(r"In 2 runs, the site has sent ([\d,]+) bytes", ledger)[1].replace(",", ""))
    on_wire = sum(size_of(reply.content) for node, _, reply in log if node == 3 and reply.has_content())
    assert 0 < on_wire - total < 500 * metrics["rounds"]  # a reply's heading names what it holds
    assert ledger.splitlines()[-2] == status.splitlines()[-1]
    of_run = command("site", "ledger", folder, metrics["run"])[1]
    assert re.search(r"round \d+: sent counts 'histograms' \(sum\), shape .*, with noise of sd 2, .* masked", of_run)
    assert command("site", "ledger", folder, "another")[0] == command("site", "approve", folder)[0] == 2


def figures_of(folder):
    (path,) = folder.glob("work/runs/*/figures.json")
    return json.loads(path.read_bytes()), path.with_name("report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.privacy
def test_a_withheld_site_sees_the_scores_and_verdict_that_it_would_have_shown_and_they_stay_there(tmp_path, wire):
    frames, config = shares(patients(480), 4), {"target": "y", "method": "glm", "folds": 2}
    frames = [frame.rename(columns={"age": "<b>age"}) for frame in frames]
    frames[1].iloc[0, 1] = None
    for name in ("open", "closed"):
        (tmp_path / name).mkdir()
    shown = embedded.run_as_deployed(site_configs(tmp_path / "open", frames), config).metrics
    log, sites = recording(wire), site_configs(tmp_path / "closed", frames, {1: {"show-own-figures": False}})
    metrics = embedded.run_as_deployed(sites, config).metrics
    assert (metrics["site_scores"]["b"], "b" in metrics["joining"]["y"]["sites"]) == (None, False)

    figures, page = figures_of(tmp_path / "closed/b")
    scores, (expected, _) = figures["scores"]["y"], figures_of(tmp_path / "open/b")
    assert scores == expected["scores"]["y"]
    assert scores["accuracy"] == pytest.approx(shown["site_scores"]["b"]["scores"]["y"]["accuracy"], abs=0.06)  # noise
    assert (figures["held_out"], scores["rows"]) == (True, 119)  # the complete rows
    assert [figures["joining"]["y"][key] for key in ("rows", "verdict")] == [119, expected["joining"]["y"]["verdict"]]
    assert (figures["withheld"], figures["rows"], figures["missing"]["<b>age"]) == (True, 120, 1)
    assert all(text in page for text in (f"{scores['brier']:.3f}", "Was joining worth it", "&lt;b&gt;age", "withheld"))

    on_wire = b"".join(raw(reply) for *_, reply in log)
    assert repr(scores["brier"]).encode() not in on_wire
    another = next(own for own in metrics["site_scores"].values() if own)
    assert b'"brier": %r,' % another["scores"]["y"]["brier"] in on_wire
    assert b'"brier": %r,' % shown["site_scores"]["b"]["scores"]["y"]["brier"] not in on_wire
    assert not list(tmp_path.glob("*/*/work/checkpoints/*"))


@pytest.mark.slow
def test_a_run_that_held_nothing_out_says_so_in_a_sites_report(tmp_path):
    config = QUICK | CHECK | {"job": "train"}
    embedded.run_as_deployed(site_configs(tmp_path, shares(patients(60), 2)), config)
    figures, page = figures_of(tmp_path / "a")
    assert (figures["held_out"], figures["scores"]["y"]["rows"], figures["joining"]) == (False, 30, {})
    assert "new rows will score worse" in page


@pytest.mark.slow
def test_a_site_gets_the_coefficients_that_the_coordinator_has(tmp_path):
    frames = [frame.rename(columns={"age": "<b>age"}) for frame in shares(patients(240))]
    config = QUICK | {"target": "y", "method": "glm", "out": str(tmp_path / "run")}
    metrics = embedded.run_as_deployed(site_configs(tmp_path, frames), config).metrics
    (own,) = tmp_path.glob("b/work/runs/*/coefficients.csv")
    assert own.read_bytes() == (tmp_path / "run/coefficients.csv").read_bytes()
    (dose,) = [term for term in metrics["coefficients"]["y"]["terms"] if term["term"] == "dose"]
    page = figures_of(tmp_path / "b")[1]
    assert all(text in page for text in ("Odds ratio", estimate_text(dose, True), "<th>&lt;b&gt;age</th>"))


@pytest.mark.slow
def test_a_withheld_site_sees_its_own_column_of_the_cohort_table(tmp_path):
    frames = shares(patients(90))
    embedded.run_as_deployed(site_configs(tmp_path, frames, {0: {"show-own-figures": False}}), {"job": "describe"})
    figures, page = figures_of(tmp_path / "a")
    own = f"{frames[0]['age'].mean():.1f} ({frames[0]['age'].std():.1f})"
    assert "asked to describe at 3 sites\n" in (tmp_path / "a/work/ledger.txt").read_text("utf-8")
    assert (dict(figures["cohort"]["own"])["age, mean (SD)"], own in page) == (own, True)
    assert dict(figures["cohort"]["network"])["age, mean (SD)"].startswith(f"{patients(90)['age'].mean():.1f}")


def test_a_supernode_that_cannot_start_is_tried_less_and_less_often(create, tmp_path, monkeypatch, capsys):
    create("north", patients(5), strict=False)
    pauses = []

    def run(site, home, log):
        if len(pauses) == 6:
            log.connected()
        elif len(pauses) == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(supernode, "_wait_for_welcome", lambda *_: None)
    monkeypatch.setattr(supernode, "_run_supernode", run)
    monkeypatch.setattr(supernode, "time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic))
    (config,) = tmp_path.glob("*/site.toml")
    with pytest.raises(KeyboardInterrupt):
        supernode.serve(config.parent)
    assert pauses == [2, 4, 8, 16, 30, 30, 1]
    assert "cannot start its SuperNode" in capsys.readouterr().err
