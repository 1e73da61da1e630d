"""What the last release exchanged, by which a change that needs a higher version is noticed.

`python -m tests.released.exchanges` writes `exchanges.json` for a release. Until the next one, `test_exchanges.py`
compares today's code with it, wherever the protocol and the methods still have the versions that it had.
"""

import hashlib
import itertools
import json
import math
from contextlib import ExitStack
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import hedgerow
from hedgerow import client_app
from hedgerow.engines import embedded
from hedgerow.exchange import protocol, versions
from hedgerow.exchange.releases import Release
from hedgerow.node.gate import Gate
from hedgerow.storage.records import split
from tests.node.recording import carried
from tests.private.support import CONFIG as PRIVATE
from tests.support import patients, shares, site_configs

PINNED = Path(__file__).with_name("exchanges.json")
TOLERANCE = 1e-3  # of a payload's size, which rounding changes from one processor to another
_CLASSES = {"target": "y", "use": ["dose", "age", "ward"], "folds": 2}
_SURVIVAL = {"target": "days", "event": "died", "use": ["dose", "age", "ward"]}
STUDIES = {
    "rvfl": _CLASSES,
    "rvfl, a number": _CLASSES | {"target": "age", "outcome": "number", "use": ["dose", "ward"]},
    "boosting": _CLASSES | {"method": "boosting", "rounds": 3, "baselines": False},
    "smudc": _CLASSES | {"method": "smudc", "centres": 8, "steps": 3, "folds": 0, "baselines": False},
    "tabfedsl": _CLASSES | {"method": "tabfedsl", "rounds": 1, "width": 8, "folds": 0, "baselines": False},
    "glm": _CLASSES | {"method": "glm"},
    "glm, survival": _SURVIVAL | {"method": "glm", "folds": 0},
    "describe": _SURVIVAL | {"job": "describe", "by": "ward"},
    "check": {"job": "check", "target": "y"},
    "private": PRIVATE,
    "deployed": {"job": "describe", "use": ["dose", "ward"], "where": "age>30", "perturb": False},
}
# Their values follow from fresh noise, from the time, or from PyTorch's build. Only their form is compared.
_UNSTEADY = ("tabfedsl", "private", "deployed")


def exchanged(name):
    """Run a study at three sites. Give its versions, its settings, and the form and size of all that one site sends."""
    rng, sent, terms, release = np.random.default_rng(0), [], {}, Gate._release
    frames = shares(patients(240).assign(days=rng.integers(1, 900, 240), died=rng.integers(0, 2, 240)))

    def noting(gate, ask, turn):
        released = release(gate, ask, turn)
        if turn.index == 0:
            methods, settings = turn.hello.versions.methods, gate._site.settings.as_config()
            terms.update(methods=methods, settings=settings)
            skeleton, arrays = split(None if ask.route == "fedavg" else released.payload, numbers_too=True)
            form = [ask.place, ask.route, ask.release.kind, _without_sentences(skeleton), [a.shape for a in arrays]]
            size = [float(ask.release.per_row or 0) * ask.release.repeats, *map(_size, arrays)]
            sent.append([ask.release.tag, protocol.digest_of(form)[:12], 0 if name in _UNSTEADY else sum(size)])
        return released

    with TemporaryDirectory() as folder, ExitStack() as stack:
        stack.enter_context(patch.object(Gate, "_release", noting))
        stack.enter_context(patch("os.fsync"))
        stack.enter_context(patch("hedgerow.numerics.noise.discrete_gaussian", lambda _, count: np.zeros(count, int)))
        if name == "deployed":  # where a run is compared with an earlier one
            sites = site_configs(Path(folder), frames, base={"require-approval": False, "require-noise": False})
            embedded.run_as_deployed(sites, STUDIES[name] | {"where": "age>50"})
            embedded.run_as_deployed(sites, STUDIES[name])
        else:
            embedded.run_job(frames, STUDIES[name])
    return terms | {"sent": sent}


def envelope():
    """Give all that carries the exchanges: Flower's version, the records, and the very bytes of masks and seals."""
    replies, app, draws = hashlib.sha256(), client_app.app, itertools.count()

    def listening(message, context):
        reply = app(message, context)
        replies.update(carried(reply))
        return reply

    def work(site):
        site.sum(Release("a sum", "counts", exact="a test"), np.arange(4.0) + site.index)
        site.gather(Release("a record", "status"), site.index)

    with (
        patch.object(client_app, "app", listening),
        patch("secrets.token_bytes", lambda size: hashlib.sha256(b"%d" % next(draws)).digest()[:size]),
        patch.object(Gate, "_digest_of_request", lambda _: ""),  # which has the default method's keys
    ):
        embedded.run_at_sites(work, 3, masking=True, run="20260101-000000-abcdef")
    records = protocol.Hello, protocol.Member, protocol.Turn, protocol.Request, versions.Versions
    return {
        "flwr": ".".join(version("flwr").split(".")[:2]),
        "records": {record.__name__: [field.name for field in fields(record)] for record in records},
        "masked replies": replies.hexdigest(),
    }


def faults(pinned, names=STUDIES):
    """List what differs from a release's, although no version says so."""
    if pinned["protocol"] != versions.PROTOCOL:
        return []
    now = envelope()
    found = [f"The envelope's {key} changed." for key, then in pinned["envelope"].items() if now[key] != then]
    for name in pinned["studies"].keys() & set(names):
        then, now = pinned["studies"][name], exchanged(name)
        if then["methods"] == now["methods"]:
            found += [f"Study {name!r}, of {now['methods']}: {change}" for change in _changes(then, now)][:1]
    return sorted(found)


def snapshot(names=STUDIES):
    studies = {name: exchanged(name) for name in names}
    return {"release": hedgerow.__version__, "protocol": versions.PROTOCOL, "envelope": envelope(), "studies": studies}


def _changes(then, now):
    for key in sorted(then["settings"].keys() | now["settings"].keys()):
        if then["settings"].get(key, ...) != now["settings"].get(key, ...):
            yield f"the setting {key!r} came, went or has another default."
    for old, new in itertools.zip_longest(then["sent"], now["sent"], fillvalue=["nothing", "", 0]):
        if old[:2] != new[:2]:
            yield f"{new[0]!r} is sent in another form or place, where {old[0]!r} was."
        elif not math.isclose(old[2], new[2], rel_tol=TOLERANCE):
            yield f"{new[0]!r} has other values or other noise."


def _size(array):
    """A number that changes with an array's values and with their order."""
    values = np.nan_to_num(array.astype(float).ravel(), posinf=0, neginf=0)
    return float(np.abs(values) @ (1 + np.arange(len(values)) % 7))


def _without_sentences(skeleton):
    if isinstance(skeleton, list):
        return list(map(_without_sentences, skeleton))
    if isinstance(skeleton, dict):
        return {key: _without_sentences(part) for key, part in skeleton.items()}
    return "" if isinstance(skeleton, str) and (" " in skeleton or len(skeleton) > 60 or "-" in skeleton) else skeleton


if __name__ == "__main__":
    unversioned = faults(json.loads(PINNED.read_text())) if PINNED.exists() else []
    if unversioned:
        raise SystemExit("\n".join([*unversioned, "Raise the protocol's version, or the method's, and then pin it."]))
    PINNED.write_text(json.dumps(snapshot(), indent=1) + "\n")
