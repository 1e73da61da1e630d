"""Which messages a site's SuperNode keeps from Flower's own path, the one that unpacks and runs a bundle."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from hedgerow.engines.quick_node import Fleet, InstalledCodeRunner
from tests.support import patients, site_configs

STRICT = "installed-code-only = true"


class NoMoreMessages(Exception):
    pass


@pytest.mark.privacy
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (STRICT, ["answered"]),
        (STRICT.replace("true", "ture"), ["answered"]),
        (STRICT.replace("only", "onyl"), ["answered"]),
        ("", ["downloaded", "handed to Flower"]),
    ],
)
def test_a_strict_site_never_downloads_a_bundle_even_with_a_typing_error(tmp_path, monkeypatch, rule, expected):
    (config,) = site_configs(tmp_path, [patients(5)])
    config.write_text(f"{config.read_text()}{rule}\n")
    happened, inbox = [], [(SimpleNamespace(metadata=SimpleNamespace(run_id=7)), None)]

    def receive():
        if not inbox:
            raise NoMoreMessages
        return inbox.pop()

    def get_fab(*_):
        happened.append("downloaded")
        return SimpleNamespace(content=b"other code")

    run = SimpleNamespace(run_id=7, fab_hash="", override_config={})
    fleet = Fleet(1, receive, None, lambda _: run, get_fab, None, None, None)
    monkeypatch.setattr(InstalledCodeRunner, "_answer", lambda *_: happened.append("answered"))
    with suppress(NoMoreMessages):
        InstalledCodeRunner(fleet, config, None, {}).receive()
        happened.append("handed to Flower")
    assert happened == expected
