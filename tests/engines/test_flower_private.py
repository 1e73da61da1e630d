"""These fail when a private name of Flower's moves, or no longer does what Hedgerow relies on."""

import ast
import inspect
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import hedgerow
from hedgerow.engines import bundles, flower_private
from hedgerow.engines.quick_node import Fleet, _warm_up
from hedgerow.exchange import protocol

PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy")


def flower_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name.split(".")[0] == "flwr")
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "flwr":
            yield from ((node.module, alias.name) for alias in node.names)


def test_no_other_module_imports_a_private_name():
    paths = [path for path in Path(hedgerow.__file__).parent.rglob("*.py") if b"flwr" in path.read_bytes()]
    private = {path.name for path in paths for module, _ in flower_imports(path) if module not in PUBLIC}
    assert private == {"flower_private.py"}


def test_every_name_is_where_it_was():
    assert {name: module for module, name in flower_imports(Path(flower_private.__file__))} == flower_private.HOMES
    assert all(getattr(flower_private, name) is not None for name in flower_private.HOMES)
    objects, transfers = flower_private.inflatable_object, flower_private.inflatable_utils
    assert {"iterate_object_tree", "get_all_nested_objects", "get_object_tree", "no_object_id_recompute"} <= {
        *dir(objects)
    }
    assert {"inflate_object_from_contents", "push_object_contents_from_iterable", "ObjectPushError"} <= {
        *dir(transfers)
    }
    assert flower_private.pull_objects_promptly(["id"], str.encode) == {"id": b"id"}


@pytest.mark.parametrize(("name", "home"), flower_private.REPLACED.items())
def test_what_is_replaced_is_still_read_from_its_module(name, home):
    module = import_module(home)
    read = {node.id for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.Name)}
    assert hasattr(module, name)
    assert name in read


def test_a_supernodes_calls_come_in_the_same_order():
    tree = ast.parse(inspect.getsource(flower_private.http_request_response))
    (calls,) = [node.value.elts for node in ast.walk(tree) if isinstance(node, ast.Yield)]
    assert tuple(ast.unparse(call).removeprefix("node.") for call in calls) == Fleet._fields


@pytest.mark.parametrize(("phrase", "home"), flower_private.LOGGED.items())
def test_the_logs_still_say_what_a_site_listens_for(phrase, home):
    assert phrase in inspect.getsource(import_module(home))


def test_the_limits_and_codes_are_flowers():
    constants, codes = import_module("flwr.supercore.constant"), import_module("flwr.common.constant").ErrorCode
    assert constants.OBJECT_PUSH_SESSION_TTL_SECONDS == protocol.UPLOAD_SECONDS
    assert (codes.MESSAGE_UNAVAILABLE, codes.NODE_UNAVAILABLE, codes.CLIENT_APP_CRASHED) == (3, 5, protocol.WORKER_DIED)
    routine = [import_module("flwr.supercore.error.base").ApiErrorCode(code).name for code in (2003, 2005, 2007)]
    assert routine == [
        "FLEET_INVALID_HEARTBEAT_INTERVAL",
        "FLEET_NODE_DEACTIVATION_FAILED",
        "FLEET_RUN_STATUS_NOT_ALLOWED",
    ]
    assert "completed the upload" in inspect.getsource(import_module("flwr.superlink.grid.http_grid"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:GitWildMatchPattern:DeprecationWarning")  # within Flower
def test_only_a_bundle_with_the_installed_code_and_no_other_takes_the_short_cut(tmp_path):
    app, source = bundles.stage_app(tmp_path / "app"), bundles.installed_source()

    def defaults():
        return bundles.defaults_if_same(flower_private.build_fab_from_disk(app), source)

    assert defaults()["target"] == ""
    for path, old, new in [
        (app / "hedgerow/errors.py", b"class BadInput", b"class BadOutput"),
        (app / "pyproject.toml", b"client_app:app", b"client_app:other"),
    ]:
        path.write_bytes((before := path.read_bytes()).replace(old, new))
        assert defaults() is None
        path.write_bytes(before)
    (app / "numpy.py").touch()
    assert defaults() is None
    assert bundles.defaults_if_same(b"no archive", source) is None


def test_a_site_warms_up_with_every_built_in_method(tmp_path, monkeypatch):
    identity = SimpleNamespace()
    monkeypatch.setattr(flower_private, "TaskIdentity", identity)
    _warm_up(tmp_path / "site.toml")
    assert identity.task_id == 1
