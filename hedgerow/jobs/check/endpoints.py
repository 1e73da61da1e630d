"""Find sites that each hold a different endpoint, as when `PARAMCD` is `OS` in one file and `PFS` in another.

Such a column is constant at every site, and is seldom a feature, so no other check sees it. Each site adds a hash
of its endpoint and that hash's square. The sums give the hashes' variance, which is zero only if all are alike.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import listing
from hedgerow.jobs.check.findings import Finding, Kind, Oddity, SiteSummary
from hedgerow.jobs.check.tallies import buckets_of, groups_if_any
from hedgerow.jobs.own_figures import units_among
from hedgerow.jobs.row_layout import ENDPOINT_NAMES, endpoint_columns
from hedgerow.storage.records import Integers

_HASHES = 2**16  # two endpoints share a hash once in so many pairs


def count_endpoints(table: Table, floor: Floor, describes: bool) -> Integers:
    """Count a site's endpoint under each of the `ENDPOINT_NAMES`, since a code cannot be compared with a name.

    Each row says whether the site has several endpoints, whether it has one, and that one's hash and its square.
    """
    apart = set(map(name_key, table.settings.by)) if describes and not table.settings.status_columns else set()
    held = _endpoints(table, floor)
    counts = no_endpoints()
    if apart.isdisjoint(name_key(name) for name, _ in held):
        for row, (_, endpoints) in zip(counts, held, strict=True):
            row[0] = len(endpoints) > 1
            if len(endpoints) == 1:
                (hashed,) = buckets_of(endpoints, _HASHES)
                row[1:] = 1, hashed, hashed**2
    return counts


def no_endpoints() -> Integers:
    """The term of a site that is not compared with others."""
    return np.zeros((len(ENDPOINT_NAMES), 4), np.int64)


def own_endpoint(table: Table, floor: Floor, total: Integers) -> Iterator[Oddity]:
    """Yield this site's endpoint, if the `total` of `count_endpoints` shows that the sites differ."""
    if _sites_that_differ(total):
        name, endpoints = _endpoints(table, floor)[total[:, 1].argmax()]
        if endpoints:
            yield Oddity(Kind.OTHER_ENDPOINT, name, listing(endpoints), tuple(endpoints), is_fault=True)


def other_endpoints(total: Integers, shown: Sequence[SiteSummary]) -> Iterator[Finding]:
    """Yield the network's finding, if there is one. Its column is `COL` if no site shows its figures."""
    sites = _sites_that_differ(total)
    if sites:
        oddities = {site.name: each for site in shown for each in site.found if each.kind == Kind.OTHER_ENDPOINT}
        column = next((oddity.column for oddity in oddities.values()), "COL")
        yield Finding(Kind.OTHER_ENDPOINT, column, stops=True, sites=sites, shown=oddities)


def _sites_that_differ(total: Integers) -> int:
    """How many sites have one endpoint under the name that most of them use, or 0 if those are all alike.

    Where some site has several values, the column is no endpoint, or that site would have refused the run.
    """
    with_several, with_one, hashes, squares = total[total[:, 1].argmax()].tolist()
    return 0 if with_several or with_one * squares == hashes**2 else int(with_one)


def _endpoints(table: Table, floor: Floor) -> list[tuple[str, list[str]]]:
    """For each of the `ENDPOINT_NAMES`, the site's column and its endpoints. Fewer rows than the floor have none."""
    columns = [endpoint_columns(table, names) for names in ENDPOINT_NAMES]
    is_real = any(table.is_real(key) for keys in columns for key in keys)

    def held(key: str) -> tuple[str, list[str]]:
        rows, endpoints = table.keys(key)
        return table.spelling(key), endpoints if floor.is_large(units_among(rows >= 0, groups_if_any(table))) else []

    return [held(keys[0]) if keys and not is_real else ("", []) for keys in columns]
