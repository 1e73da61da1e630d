"""Small tables and sites that many tests start from."""

import numpy as np
import pandas as pd
import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hedgerow.federation import keys
from hedgerow.node.policy import TRUSTING_RULES

UNASKED = TRUSTING_RULES | {"allow-going-on-without": False}
QUICK = {"folds": 0, "baselines": False}


def patients(rows=240, seed=0, classes=2):
    """Mixed columns, with a label `y` that follows from two of them."""
    rng = np.random.default_rng(seed)
    dose, ward = rng.normal(size=rows), rng.choice(["north", "south", "east"], rows)
    risk = dose + (ward == "north") + 0.3 * rng.normal(size=rows)
    grade = np.searchsorted(np.quantile(risk, np.linspace(0, 1, classes + 1)[1:-1]), risk)
    labels = np.array(["no", "yes"] if classes == 2 else [f"grade {n}" for n in range(classes)])[grade]
    return pd.DataFrame({"dose": dose.round(4), "age": rng.integers(20, 90, rows), "ward": ward, "y": labels})


def shares(frame, sites=3):
    return [frame.iloc[site::sites] for site in range(sites)]


def seeded_key(path, place):
    """Write the same private key every time, since a deployed site's noise follows from it."""
    key = ec.derive_private_key(2**300 + place, ec.SECP384R1())
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    return key.public_key()


def site_configs(folder, frames, policies=None, base=UNASKED, **extra):
    """A `site.toml`, a key and a data file for each frame. `policies` go by the site's place.

    They add to the rules in `base`, under which a site allows any run while it takes part.
    """
    paths = []
    for place, frame in enumerate(frames):
        name = "abcdefgh"[place]
        (home := folder / name).mkdir()
        frame.to_csv(home / "data.csv", index=False)
        keys.SiteKey(name, seeded_key(home / "site.key", place)).write(home)
        config = {"name": name, "data": "data.csv", "work": "work", "identity": "site.key", **extra}
        (home / "site.toml").write_text(tomli_w.dumps(config | {"policy": base | (policies or {}).get(place, {})}))
        paths.append(home / "site.toml")
    return paths
