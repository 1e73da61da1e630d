"""Sites of different releases work together if their protocol and their methods' versions agree."""

import logging
from dataclasses import replace

import pytest

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange import versions
from hedgerow.models.glm.settings import METHOD
from hedgerow.node.approvals import Approvals
from tests.support import QUICK, patients, shares, site_configs

GLM = QUICK | {"target": "y", "method": "glm"}
SAFE = {"require-approval": False}
OTHER_RELEASE = {"hedgerow.__version__": "9.9.9", "hedgerow.node.deployed.journal_revision": lambda _: "other code"}
OTHER_PROTOCOL = {"hedgerow.exchange.versions.PROTOCOL": versions.PROTOCOL + 1}
OTHER_GLM = {"hedgerow.models.glm.settings.METHOD": replace(METHOD, version=METHOD.version - 1)}


@pytest.fixture
def install_at_b(wire, monkeypatch):
    """`install_at_b(changes, after)` has site b answer with these changed, once it has had so many messages."""

    def install(changes, after=0):
        messages = []

        def tap(message, context, answer):
            with monkeypatch.context() as there:
                if context.node_config["name"] == "b":
                    messages.append(message)
                    for name, value in changes.items() if len(messages) > after else ():
                        there.setattr(name, value)
                return answer(message, context)

        wire(tap)

    return install


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [(OTHER_PROTOCOL, "of the protocol, .* Upgrade the coordinator"), (OTHER_GLM, "method 'glm', .* Upgrade the site")],
)
def test_a_conflict_is_refused_before_anyone_there_is_asked(tmp_path, install_at_b, changes, refusal):
    sites = site_configs(tmp_path, shares(patients(30)), base={})
    install_at_b(changes)
    with pytest.raises(BadInput, match=f"^Site 'b': .*{refusal}"):
        run_as_deployed(sites, GLM)
    assert not Approvals(tmp_path / "b/work").requests()
    assert "sent" not in (tmp_path / "b/work/ledger.txt").read_text()


@pytest.mark.slow
def test_another_release_with_another_version_of_an_unused_method_takes_part(tmp_path, install_at_b):
    sites = site_configs(tmp_path, shares(patients(90)), base=SAFE)
    install_at_b(OTHER_RELEASE | OTHER_GLM)
    assert run_as_deployed(sites, {"job": "check", "target": "y"}).schema.rows == 90


@pytest.mark.slow
def test_a_site_that_is_upgraded_during_a_run_never_replays_the_old_journal(tmp_path, install_at_b, caplog):
    sites, config = site_configs(tmp_path, shares(patients(150)), base=SAFE), GLM | {"out": str(tmp_path / "run")}
    install_at_b(OTHER_RELEASE, after=6)
    with pytest.raises(RunFailed, match=r"'b'.*upgraded during the run"):
        run_as_deployed(sites, config)
    with caplog.at_level(logging.INFO, "hedgerow"):
        assert run_as_deployed(sites, config | {"resume": True}).metrics["coefficients"]
    assert "starts again from round 1" in caplog.text
