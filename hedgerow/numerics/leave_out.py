"""Scores of a ridge fit had a row, or its whole group, been left out. No further sum is needed."""

import numpy as np

from hedgerow.storage.records import AnyArray, Floats, Integers


def leave_out_shift(whitened: Floats, pulls: Floats, groups: AnyArray | None) -> Floats:
    """Finds how far each row's scores fall when it, or its whole group, leaves a ridge fit.

    That is `(I - H)^-1 H pulls`, where `H = Z Z'` is the group's block of the hat matrix.

    Parameters
    ----------
    whitened
        Z, as (rows, features).
    pulls
        The residuals, as (rows, outputs).
    groups
        Each row's group, or None if each row stands alone.
    """
    if groups is None:
        leverage = np.einsum("ij,ij->i", whitened, whitened)[:, None]
        return np.asarray(pulls * leverage / np.maximum(1 - leverage, 1e-9))
    shifts = np.empty_like(pulls)
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        block, across = whitened[members], whitened[members].transpose(0, 2, 1)
        if size <= whitened.shape[1]:
            hat = block @ across
            shifts[members] = np.linalg.solve((1 + 1e-9) * np.eye(size) - hat, hat @ pulls[members])
        else:
            rest = (1 + 1e-9) * np.eye(whitened.shape[1]) - across @ block
            shifts[members] = block @ np.linalg.solve(rest, across @ pulls[members])
    return shifts


def whole_groups(rows: int, groups: AnyArray | None, size: int) -> list[slice] | list[Integers]:
    """Cuts rows into batches of about this size, of which there is at least one. A group is never split."""
    if groups is None or rows <= size:
        return [slice(start, start + size) for start in range(0, max(rows, 1), size)]
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    return np.split(order, np.unique(np.searchsorted(ordered, ordered[size::size])))
