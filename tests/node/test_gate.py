"""Nothing leaves a site except through its gate, declared, on a route that its kind may take."""

import ast
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import hedgerow
from hedgerow.engines.embedded import run_as_deployed, run_at_sites
from hedgerow.errors import RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.messages import from_content, to_content
from hedgerow.settings.methods import BUILT_IN, PRIVATE
from hedgerow.storage.records import pack, unpack
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy
PACKAGE = Path(hedgerow.__file__).parent


def alter_turns(wire, **changes):
    def tap(message, context, answer):
        parts = from_content(message.content)
        if "turn" in parts:
            message.content = to_content(parts | {"turn": pack(replace(unpack(parts["turn"]), **changes))})
        return answer(message, context)

    wire(tap)


def never():
    pytest.fail("a payload that may not leave was computed")


@pytest.mark.parametrize("route", ["sum", "consensus", "mix", "gather"])
def test_an_undeclared_payload_is_refused(route):
    with pytest.raises(RunFailed, match="'rows' undeclared"):
        run_at_sites(lambda site: getattr(site, route)("rows", never), 2)


@pytest.mark.parametrize(
    ("route", "kind"),
    [
        *(("gather", kind) for kind in ("counts", "moments", "weights", "no such kind")),
        *(("sum", kind) for kind in ("own figures", "status", "no such kind")),
        ("mix", "own figures"),
    ],
)
def test_a_kind_is_refused_on_a_route_that_it_may_not_take(route, kind):
    with pytest.raises(RunFailed, match=f"as {kind}, which `site.{route}` may not send"):
        run_at_sites(lambda site: getattr(site, route)(Release("rows", kind), never), 2)


def test_fedavg_sends_no_own_figures():
    with pytest.raises(RunFailed, match=r"`site\.fedavg` may not send"):
        run_at_sites(lambda site: site.fedavg(Release("net", "own figures"), never, never, rows=1, rounds=1), 2)


@pytest.mark.parametrize("masking", [False, True])
def test_a_sum_that_leaves_sites_out_is_refused(wire, masking):
    alter_turns(wire, absent=(2,))
    with pytest.raises(RunFailed, match="leaves out some of the sites"):
        run_at_sites(lambda site: site.sum(Release("rows", "counts"), never), 3, masking=masking)


def test_own_figures_are_withheld_without_the_method_asking():
    def function(site):
        return site.gather(Release("mine", "own figures"), never), site.gather(Release("name", "names"), "x")

    for figures, names in run_at_sites(function, 2):  # each has a single row
        assert (list(figures.values()), list(names.values())) == ([None, None], ["x", "x"])


def test_the_policy_withholds_a_sites_figures_and_the_ledger_lists_rows_left_out(tmp_path):
    sites = site_configs(tmp_path, shares(patients(90)), {0: {"show-own-figures": False}})
    for site in sites:
        with site.with_name("data.csv").open("a") as data:
            data.write("dose,age,ward,y\n")  # a repeated header is left out
    result = run_as_deployed(sites, QUICK | {"target": "y", "job": "check"})
    assert [site.name for site in result.findings.sites] == list(result.metrics["rows_left_out"]) == ["b", "c"]
    ledgers = [(site.parent / "work/ledger.txt").read_text() for site in sites]
    assert ["sent own figures 'rows left out'" in ledger for ledger in ledgers] == [False, True, True]
    assert ["sent own figures 'checkup'" in ledger for ledger in ledgers] == [False, True, True]


def builds_a_reply(node):
    if not isinstance(node, ast.Call):
        return False
    return any(word.arg == "reply_to" for word in node.keywords) or ast.unparse(node.func).endswith("create_reply")


def test_only_the_gate_builds_a_reply():
    texts = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    telling = re.compile(r"reply_to|create_reply|hedgerow\.(engines|strategies)")
    trees = {name: ast.parse(text) for name, text in texts.items() if telling.search(text)}
    builders = {name for name, tree in trees.items() if any(map(builds_a_reply, ast.walk(tree)))}
    # These two reply for other people's ClientApps, and a Hedgerow site may import neither.
    assert builders - {"engines/grid.py", "strategies/steps.py"} == {"node/gate.py"}
    at_sites = [name for name in trees if name.startswith(("client_app", "node/", "jobs/", "models/", "outcomes/"))]
    imports = [
        node for name in at_sites for node in ast.walk(trees[name]) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert [line for line in map(ast.unparse, imports) if re.search(r"hedgerow\.(engines|strategies)", line)] == []


@cache
def sources_at_a_site():
    paths = [path for folder in ("node", "jobs", "data") for path in (PACKAGE / folder).rglob("*.py")]
    paths.append(PACKAGE / "client_app.py")
    return {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in paths}


def modules_that_use(attribute):
    return {
        name
        for name, text in sources_at_a_site().items()
        if attribute in text
        and any(isinstance(node, ast.Attribute) and node.attr == attribute for node in ast.walk(ast.parse(text)))
    }


def test_only_the_gate_says_in_the_ledger_what_was_sent():
    assert modules_that_use("note_sent") == {"node/gate.py"}


def test_a_site_chooses_between_an_ordinary_and_a_private_run_once():
    """The handler picks the run, and the table of jobs its entry. The private run and its jobs read the value."""
    readers = {name for name in modules_that_use("epsilon") if not name.startswith("jobs/private/")}
    assert readers == {"node/handler.py", "node/private.py", "jobs/__init__.py"}
    texts = sources_at_a_site()
    assert {name for name, text in texts.items() if re.search(r"isinstance\(.*CodedTable", text)} <= {"node/private.py"}


def test_jobs_sites_and_the_coordinator_name_no_method():
    paths = [path for folder in ("jobs", "node", "coordinator") for path in (PACKAGE / folder).rglob("*.py")]
    paths += PACKAGE.glob("*_app.py")
    paths.remove(PACKAGE / "jobs/estimate.py")  # a job whose mathematics is one method's
    methods = "|".join(BUILT_IN.keys() - {PRIVATE})  # the gate must know that mode. Advice may name a flag.
    assert [path for path in paths if re.search(f"(?<!--method )({methods})", path.read_text("utf-8"), re.I)] == []
