"""What a site can tell of the other sites' counts, from a noisy total less its own term.

The checks ask where the others have rows and where they have none. Most cells are empty, and noise must not fill them.
So a cell is taken to hold rows only if it stands out from the noise, by itself or with its neighbours. Without noise,
every function here returns the counts as they are.
"""

import numpy as np

from hedgerow.counting.noisy_counts import not_negative
from hedgerow.storage.records import AnyArray, Booleans, Floats

# In standard deviations of the noise. Chance passes the first once in millions of cells, and the second in thousands.
_CLEAR_ANYWHERE, _CLEAR_WHERE_EXPECTED = 5.5, 3.5
_CLEAR_TOGETHER = 2.5
_STRETCHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)  # the lengths in cells over which thinly spread rows are sought


def clear_counts(rest: AnyArray, noise: float) -> Floats:
    """Keep the counts that stand out from the noise by themselves.

    >>> clear_counts(np.array([-2, 40, 5]), noise=2).tolist()
    [0.0, 40.0, 0.0]
    """
    return np.where(rest >= _CLEAR_ANYWHERE * noise, rest, 0.0)


def rows_unseen(cells: AnyArray, noise: float) -> Floats:
    """Give about how many rows could be spread over so many cells, and still not stand out from the noise."""
    return np.asarray(_CLEAR_TOGETHER * noise * np.sqrt(cells))


def counts_elsewhere(rest: AnyArray, own: Floats, noise: float, ordered: bool) -> Floats:
    """Estimate the other sites' counts, with zero in each cell in which they have few rows or none.

    Parameters
    ----------
    rest, noise
        Their noisy counts, and the standard deviation of the noise.
    own
        This site's counts in the same cells.
    ordered
        Whether the cells are those of a histogram, in which neighbours vouch for each other.

    Examples
    --------
    >>> counts_elsewhere(np.array([1, 7, 9, 8, -2, 0, 3, -1]), np.zeros(8), 2, ordered=True).tolist()
    [0.0, 7.0, 9.0, 8.0, 0.0, 0.0, 0.0, 0.0]
    """
    if not noise:
        return np.maximum(rest, 0.0)
    seen = _in_stretches(rest, noise) if ordered else clear_counts(rest, noise)
    seen = np.where((own > 0) & (rest >= _CLEAR_WHERE_EXPECTED * noise), rest, seen)
    unseen = (own > 0) & (seen == 0)
    if not seen.any():
        return seen
    if not ordered and rest[unseen].sum() > _CLEAR_TOGETHER * noise * np.sqrt(unseen.sum()):
        # These are the thinner of many thin levels, so each must show by itself that it is empty.
        expected = own / own.sum() * rest[own > 0].sum()
        unseen &= (rest >= 2 * noise) | (np.maximum(rest, 0) + 2 * noise >= expected / 4)
    elif _lack_them(rest, seen, own, unseen, noise):
        return seen
    seen[unseen] = np.maximum(rest[unseen], noise / 4)
    return seen


def _lack_them(rest: AnyArray, seen: Floats, own: Floats, cells: Booleans, noise: float) -> bool:
    """Whether the others have far fewer rows in these cells than the site's own share would give them."""
    found, hidden = max(float(rest[cells].sum()), 0), noise**2 * cells.sum()
    expected = own[cells].sum() / max(own.sum(), 1) * (seen.sum() + found)
    return bool(found < expected / 2 and expected - found > _CLEAR_WHERE_EXPECTED * np.sqrt(hidden))


def _in_stretches(rest: AnyArray, noise: float) -> Floats:
    """Keep the full cells, and then each stretch of the others whose sum stands out, the clearest first."""
    seen = clear_counts(rest, 2 * noise)
    left = rest - seen
    while True:
        below = np.append(0, np.cumsum(left))
        scores = [(below[length:] - below[:-length]) / np.sqrt(length) for length in _STRETCHES if length <= len(rest)]
        best = int(np.argmax([each.max() for each in scores]))
        if scores[best].max() < _CLEAR_ANYWHERE * noise:
            return seen
        start = int(scores[best].argmax())
        stretch = slice(start, start + _STRETCHES[best])
        # Whole numbers leave empty cells between them.
        seen[stretch] += np.where(left[stretch] > left[stretch].mean() / 2, left[stretch], 0)
        left[stretch] = 0


def statuses_elsewhere(rest: AnyArray, own: Floats, noise: float) -> Floats:
    """Estimate the other sites' censored rows and events in each cell of time, of shape (2, cells).

    Events may be too thin to stand out anywhere. So every cell within the span of the times is kept, and a negative
    count is made up for by its neighbours, which leaves the sums over long stretches unbiased.
    """
    if not noise:
        return np.maximum(rest, 0.0)
    times = counts_elsewhere(rest.sum(axis=0), own.sum(axis=0), noise * np.sqrt(2), ordered=True)
    held, found = np.flatnonzero(times + own.sum(axis=0) * times.any()), np.zeros(rest.shape)
    if len(held):
        found[:, held] = not_negative(rest[:, held].T).T
    # The noise makes these rows less evidence than their number.
    return np.asarray(found * found.sum() / (found.sum() + noise**2 * found[:, held].size + 1e-9))
