"""Archive what this version stores, for later versions to open: `python -m tests.released.store`.

Run it once for each release. The rows are generated, and the keys guard nothing.
"""

import json
import shutil
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from flwr.app import Error, Message

import hedgerow
from hedgerow import client_app
from hedgerow.coordinator import roster
from hedgerow.engines import embedded
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.keys import SiteKey
from hedgerow.federation.pending import answer
from hedgerow.federation.policy_text import STRICT_RULES
from hedgerow.federation.site import create_site
from tests.private.support import TOML, pinned_sites
from tests.support import patients, shares, site_configs

SMALL = {"rvfl": {"features": 16, "width": 4}, "tabfedsl": {"rounds": 2, "width": 8}, "smudc": {"centres": 8}}
ANSWERS_BEFORE_STOPPING = 9
COLUMNS = {"use": ["dose", "age", "ward"], "folds": 0, "baselines": False}
STUDIES = {
    "number": {"target": "cost", "outcome": "number", **SMALL["rvfl"], **COLUMNS},
    "count": {"target": "visits", "outcome": "count", **SMALL["rvfl"], **COLUMNS},
    "survival": {"target": "days", "event": "died", **SMALL["rvfl"], **COLUMNS},
    "odds": {"target": "y", "method": "glm", "site-effects": "fixed", **COLUMNS},
    "hazards": {"target": "days", "event": "died", "method": "glm", **COLUMNS},
    "private": {"target": "y", "epsilon": 1, "codebook": "codebook.toml"},
    "trees": {"target": "y", "method": "boosting", **COLUMNS},
    "blend": {"target": "cost", "outcome": "number", "trees": True, "perturb": False, **SMALL["rvfl"], **COLUMNS},
    "spline": {"target": "cost", "outcome": "number", "method": "glm", "spline": ["age"], **COLUMNS},
    "derived": {"target": "y", "method": "glm", **COLUMNS, "derive": ["old=age>=55"], "use": ["dose", "old"]},
    "mixed": {"target": "y", "method": "glm", "site-effects": "random", **COLUMNS},
}


def train_until_stopped(sites, config):
    app, answered = client_app.app, Counter()

    def reply(message, context):
        answered[context.node_id] += 1
        if answered[context.node_id] > ANSWERS_BEFORE_STOPPING:
            return Message(Error(5, "node unavailable"), reply_to=message)
        return app(message, context)

    with patch.object(client_app, "app", reply), suppress(hedgerow.RunFailed):
        embedded.run_as_deployed(sites, config)


def store_federation(sites):
    federation = Federation.create(Path("hub"), Address("hub.example.org", 8443))
    for site in sites:
        federation.admit(SiteKey.read(next(site.parent.glob("*.pub"))))
    create_site(Path("strict"), "strict", Path("new.csv"), federation.address, federation.authority, rules=STRICT_RULES)
    config = Path("strict/site.toml")
    config.write_text(config.read_text().replace(str(Path.cwd()), ".."))
    # These name the machine's own paths, and `federation start` needs none of them.
    for derived in ("flower", "nginx"):
        shutil.rmtree(federation.folder / derived)
    for derived in (federation.folder / "nginx.conf", *Path().glob("*/*.service")):
        derived.unlink()
    return {site.name: site.fingerprint for site in federation.sites()}


def store_studies():
    """Other outcomes, adapted models, a cohort table, and a site with a budget and standing approvals."""
    table, random = patients(150), np.random.default_rng(0)
    rate = np.exp(table.dose / 2)
    table = table.assign(cost=table.age + 9 * rate, visits=random.poisson(rate), days=random.geometric(rate / 50))
    table = table.assign(died=random.integers(2, size=150), y=table.y.mask(random.random(150) < 0.1, "yes"))
    Path("codebook.toml").write_text(TOML)
    rules = {place: {"require-noise": False} for place in range(3)}
    rules[1] |= {"epsilon-budget": 2, "require-approval": True}
    sites = pinned_sites(Path(), shares(table), rules)
    approve = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: list(answer(Path("b"), None, True, True)))
    with patch.object(roster, "time", approve), patch("getpass.getuser", lambda: "hedgerow"):
        for name, config in STUDIES.items():
            embedded.run_as_deployed(sites, config | {"out": name})
            hedgerow.load(name).predict_table("../new.csv").to_csv(f"{name}.csv", index=False)
        embedded.run_as_deployed(sites, {"job": "describe", "by": "y", "out": "cohort"})
    embedded.train(shares(table), {"target": "y", **SMALL["rvfl"], **COLUMNS}).save(Path("adapted"))
    hedgerow.load("adapted", site="site-1").predict_table("../new.csv").to_csv("adapted.csv", index=False)
    return STUDIES


def store_memory():
    """Sites that remember a run, and a criterion that differs from that run's by one person."""
    table = patients(150)
    sites = site_configs(Path(), shares(table), base={"require-approval": False})
    config, (first, second) = {"job": "describe", "use": ["age", "ward"]}, sorted(table.dose)[60:62]
    embedded.run_as_deployed(sites, config | {"where": f"dose>={first}"})
    return config | {"where": f"dose>={second}"}


def store_bounds():
    """A model of few labels on related columns, and one with enough to bound the errors of its labels."""
    table = patients(1500)
    table = table.assign(**{f"assay {n}": table.dose + patients(1500, seed=n).dose / 2 for n in range(2, 8)})
    table[:40].drop(columns="y").to_csv("new.csv", index=False)
    for name, labels in ("few", 90), ("many", 1500):
        config = {"target": "y", "folds": 2, "baselines": False, **SMALL["rvfl"]}
        embedded.train(shares(table.assign(y=table.y[:labels])), config).save(Path(name))
        hedgerow.load(name).predict_table("new.csv", max_error=0.05).to_csv(f"{name}.csv", index=False)
    return {"few": 0.05, "many": 0.05}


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
    expected = {"version": hedgerow.__version__, "runs": runs, "fingerprints": store_federation(sites)}
    for part, store_part in ("studies", store_studies), ("memory", store_memory), ("bounds", store_bounds):
        Path(part).mkdir()
        with chdir(part):
            expected[part] = store_part()
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{hedgerow.__version__}.zip")
    if archive.exists():
        raise SystemExit(f"{archive.name} exists. What a release stored never changes.")
    with TemporaryDirectory() as folder, chdir(folder):
        store()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
