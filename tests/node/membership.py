"""A membership test on one site's Gram matrix, as the coordinator receives it."""

from contextlib import contextmanager

import numpy as np
from sklearn.metrics import roc_auc_score

from hedgerow import client_app
from hedgerow.engines.embedded import run_at_sites
from hedgerow.exchange.releases import Release
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack

SITE_ROWS, FEATURES, BOUND = 24, 100, 24.0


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
