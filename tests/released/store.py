"""Archive what this version stores, for later versions to open: `python -m tests.released.store`.

Run it once for each release. The rows are generated, and the keys guard nothing.
"""

import json
import shutil
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from flwr.app import Error, Message

import hedgerow
from hedgerow import client_app
from hedgerow.engines import embedded
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.keys import SiteKey
from tests.support import patients, shares, site_configs

SMALL = {"rvfl": {"features": 16, "width": 4}, "tabfedsl": {"rounds": 2, "width": 8}, "smudc": {"centres": 8}}
ANSWERS_BEFORE_STOPPING = 9


def train_until_stopped(sites, config):
    app, answered = client_app.app, Counter()

    def answer(message, context):
        answered[context.node_id] += 1
        if answered[context.node_id] > ANSWERS_BEFORE_STOPPING:
            return Message(Error(5, "node unavailable"), reply_to=message)
        return app(message, context)

    with patch.object(client_app, "app", answer), suppress(hedgerow.RunFailed):
        embedded.run_as_deployed(sites, config)


def store_federation(sites):
    federation = Federation.create(Path("hub"), Address("hub.example.org", 8443))
    for site in sites:
        federation.admit(SiteKey.read(next(site.parent.glob("*.pub"))))
    # These name the machine's own paths, and `federation start` needs none of them.
    for derived in ("flower", "nginx"):
        shutil.rmtree(federation.folder / derived)
    for derived in (federation.folder / "nginx.conf", *federation.folder.glob("*.service")):
        derived.unlink()
    return {site.name: site.fingerprint for site in federation.sites()}


def store():
    table, new = patients(150), patients(20, seed=1).drop(columns="y")
    table.loc[1::2, "y"] = None
    new.to_csv("new.csv", index=False)
    connection = {"server": "hub.example.org:8443", "root-certificates": "../hub/ca.crt"}
    sites = site_configs(Path(), shares(table), **connection)
    runs = {}
    for method, small in SMALL.items():
        config = {"target": "y", "method": method, "folds": 2, **small}
        embedded.run_as_deployed(sites, config | {"out": method})
        train_until_stopped(sites, config | {"out": f"stopped-{method}"})
        model = hedgerow.load(method)
        runs[method] = {"config": config, "id": model.model_id, "probabilities": model.predict_proba(new).tolist()}
    Path("expected.json").write_text(json.dumps({"runs": runs, "fingerprints": store_federation(sites)}))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{hedgerow.__version__}.zip")
    if archive.exists():
        raise SystemExit(f"{archive.name} exists. What a release stored never changes.")
    with TemporaryDirectory() as folder, chdir(folder):
        store()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
