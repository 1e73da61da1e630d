"""What masking changes: the predictions, a membership test on one site's Gram matrix, and the time."""

import time
from contextlib import contextmanager

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from hedgerow import client_app
from hedgerow.engines.embedded import run_at_sites, train
from hedgerow.exchange.releases import Release
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack

SITE_ROWS, FEATURES, BOUND = 24, 100, 24.0


def agreement(folder):
    """Bank, five sites, every fourth row held out; as it is, and with two columns rescaled to 1e-6 and 1e9."""
    bank = datasets.read("bank", folder)
    rescaled = bank.assign(duration=bank["duration"] / bank["duration"].std() * 1e-6, age=bank["age"] / 10 * 1e9)
    for method, keys in {"rvfl": {}, "smudc": {"solver": "newton"}, "tabfedsl": {}}.items():
        for scales, frame in {"as published": bank, "1e-6 and 1e9": rescaled}.items():
            test = frame.iloc[::4]
            config = {"target": "y", "method": method, "sites": 5, "folds": 0, **keys}
            runs = [train([frame.drop(test.index)], config | {"masking": masking}) for masking in (False, True)]
            plain, masked = (run.model.probabilities(test)["y"].argmax(axis=1) for run in runs)
            accuracies = [f"{100 * np.mean(found == (test['y'] == 'yes')):.2f}" for found in (plain, masked)]
            yield method, scales, f"{100 * np.mean(plain == masked):.2f}", *accuracies


@contextmanager
def first_sites_sums():
    """Collect the sums that the first site sends, as the server receives them."""
    app, seen = client_app.app, []

    def tap(message, context):
        reply = app(message, context)
        if context.node_config["partition-id"] == 0 and "sum" in (parts := from_content(reply.content)):
            seen.append(unpack(parts["sum"]))
        return reply

    client_app.app = tap
    try:
        yield seen
    finally:
        client_app.app = app


def membership_auc(rows, masking, trials):
    """A site's Gram matrix spans exactly its rows' features, so a row's distance from that span gives it away."""
    members, distances = [], []
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        chosen = rows[rng.permutation(len(rows))[: 4 * SITE_ROWS]]
        features = np.tanh(chosen @ rng.normal(size=(rows.shape[1], FEATURES))).reshape(4, SITE_ROWS, FEATURES)
        grams = [own.T @ own for own in features[:3]]
        with first_sites_sums() as seen:
            run_at_sites(
                lambda site, grams=grams: site.sum(Release("Gram", "moments", bound=BOUND), grams[site.index]),
                3,
                masking=masking,
            )
        received = (seen[0][: FEATURES**2].view(np.int64) / 2.0**62 if masking else seen[0]).reshape(FEATURES, FEATURES)
        span = np.linalg.svd(received)[0][:, :SITE_ROWS]
        candidates = np.vstack([features[0], features[3]])  # its own rows, and rows that no site holds
        distances += list(np.linalg.norm(candidates - candidates @ span @ span.T, axis=1))
        members += [True] * SITE_ROWS + [False] * SITE_ROWS
    return roc_auc_score(members, -np.array(distances))


def membership(folder):
    patients = datasets.read("heart-cleveland", folder).drop(columns="num").dropna().to_numpy()
    rows = (patients - patients.mean(axis=0)) / patients.std(axis=0) / np.sqrt(patients.shape[1])
    yield [f"{membership_auc(rows, masking, trials=50):.3f}" for masking in (False, True)]


def cost(folder):
    """The default Adult run at 10 sites, from the file, in turns. The best of three each."""
    seconds, rounds = {False: [], True: []}, {}
    for masking in (False, True) * 3:
        start = time.perf_counter()
        run = train([folder / "adult-train.csv.gz"], {"target": "income", "sites": 10, "masking": masking})
        seconds[masking].append(time.perf_counter() - start)
        rounds[masking] = run.metrics["rounds"]
    plain, masked = min(seconds[False]), min(seconds[True])
    yield f"{plain:.2f}", f"{masked:.2f}", f"{masked / plain:.2f}", rounds[False], rounds[True]


PARTS = {
    "agreement": (agreement, ["Method", "Scales", "Same prediction %", "Accuracy % unmasked", "Accuracy % masked"]),
    "membership": (membership, ["AUC unmasked", "AUC masked"]),
    "cost": (cost, ["Seconds unmasked", "Seconds masked", "Ratio", "Rounds unmasked", "Rounds masked"]),
}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    for name, (measure, header) in PARTS.items():
        if arguments.only in (None, name):
            print(datasets.markdown(header, measure(arguments.data)), end="\n\n", flush=True)
