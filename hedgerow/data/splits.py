"""Deal one table out to simulated sites, and hide labels, for experiments."""

import numpy as np

from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Booleans, Integers


def deal(
    labels: AnyArray, sites: int, split: str, seed: int, alpha: float = 0.3, groups: AnyArray | None = None
) -> list[Integers]:
    """Each site's row numbers. `labels` are integer codes, -1 where unlabelled.

    Every site gets a row, and a group goes whole to the site that its first row drew.
    """
    units = np.arange(len(labels)) if groups is None else groups
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    if len(first_rows) < sites:
        kind = "rows" if groups is None else "groups"
        raise BadInput(f"{len(first_rows)} {kind} cannot be dealt out to {sites} sites. Lower --sites.")
    rng = np.random.default_rng([seed, 1])
    labels = labels[first_rows]
    homes = rng.permutation(len(labels)) % sites
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels[labels >= 0])]
    if split == "label-skew" and members:
        for rows, own_sites in zip(members, _sites_of_classes([len(rows) for rows in members], sites), strict=True):
            homes[rows] = np.resize(own_sites, len(rows))
    elif split == "dirichlet":
        for rows in members:
            homes[rows] = rng.choice(sites, len(rows), p=rng.dirichlet(np.full(sites, alpha)))
    for empty in np.flatnonzero(np.bincount(homes, minlength=sites) == 0):
        homes[np.argmax(homes == np.bincount(homes).argmax())] = empty
    homes = homes[unit_of_row]
    return np.split(np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes))[:-1])


def _sites_of_classes(sizes: list[int], sites: int) -> list[list[int]]:
    """As few classes at a site as can be, with spare sites going to the largest classes."""
    owned = [[label % sites] for label in range(len(sizes))]
    for spare in range(len(sizes), sites):
        owned[int(np.argmax([size / len(own) for size, own in zip(sizes, owned, strict=True)]))].append(spare)
    return owned


def hide_labels(labels: AnyArray, share: float, seed: int) -> Booleans:
    """Which rows lose their labels, so that each class keeps `share` of its rows, and at least one."""
    rng = np.random.default_rng([seed, 2])
    hidden = np.ones(len(labels), dtype=bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        hidden[rows[: max(1, round(share * len(rows)))]] = False
    return hidden
