"""Sites of two releases work together if their versions agree, so a change to what they exchange must raise one."""

import json
from dataclasses import replace

import pytest

import hedgerow
from hedgerow.exchange import masks, perturbation
from hedgerow.models.glm import settings as glm
from hedgerow.models.rvfl import settings as rvfl
from tests.released.exchanges import PINNED, faults, snapshot


def test_a_released_version_has_pinned_its_exchanges():
    is_pinned = PINNED.exists() and json.loads(PINNED.read_text())["release"] == hedgerow.__version__
    assert is_pinned or ".dev" in hedgerow.__version__, "run `python -m tests.released.exchanges`"


@pytest.mark.slow
def test_what_is_exchanged_is_the_last_releases_unless_a_version_was_raised():
    found = faults(json.loads(PINNED.read_text())) if PINNED.exists() else []
    assert not found, "Raise that method's `version` or, if the change is not one method's, PROTOCOL."


@pytest.mark.extended
def test_a_change_is_noticed_until_a_version_is_raised(monkeypatch):
    pinned, share, derive = snapshot(["glm"]), perturbation.Perturbation.share, masks.derive
    monkeypatch.setattr(hedgerow, "__version__", "9.9.9")
    monkeypatch.setattr(rvfl, "METHOD", replace(rvfl.METHOD, version=rvfl.METHOD.version + 1))
    assert faults(pinned) == []
    with monkeypatch.context() as changed:
        changed.setattr(masks, "derive", lambda *parts: derive(*parts, "anew"))
        assert faults(pinned, []) == ["The envelope's masked replies changed."]

    def with_more_noise(self, release, *rest):
        return share(self, replace(release, per_row=1.5 * release.per_row), *rest)

    monkeypatch.setattr(perturbation.Perturbation, "share", with_more_noise)
    assert "Study 'glm'" in faults(pinned)[0]
    monkeypatch.setattr(glm, "METHOD", replace(glm.METHOD, version=glm.METHOD.version + 1))
    assert faults(pinned) == []
