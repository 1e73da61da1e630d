"""Find sites that each hold a different endpoint, as when `PARAMCD` is `OS` in one file and `PFS` in another.

Such a column is constant at every site, and is seldom a feature, so no other check sees it. Each site adds a keyed hash
of its endpoint and that hash's square. The sums give the hashes' variance, which is zero only if all are alike.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.jobs.check.findings import Finding, Kind, Oddity, SiteSummary
from hedgerow.jobs.check.tallies import buckets_of, groups_if_any
from hedgerow.jobs.own_figures import units_among
from hedgerow.jobs.row_layout import endpoint_columns
from hedgerow.storage.records import Integers

_HASHES = 2**16  # two endpoints share a hash once in so many runs


def count_endpoint(table: Table, key: bytes, floor: int, describes: bool) -> Integers:
    """A site's term: whether it has several endpoints, whether it has one, and that one's hash and its square."""
    name, endpoints = _endpoints(table, floor)
    if describes and not table.settings.status_columns and name_key(name) in map(name_key, table.settings.by):
        endpoints = []  # each is described apart
    if len(endpoints) != 1:
        return np.array([len(endpoints) > 1, 0, 0, 0], np.int64)
    (hashed,) = buckets_of(endpoints, key, _HASHES)
    return np.array([0, 1, hashed, hashed**2], np.int64)


def own_endpoint(table: Table, floor: int, total: Integers) -> Iterator[Oddity]:
    """Yield this site's endpoint, if the `total` of `count_endpoint` shows that the sites differ."""
    name, endpoints = _endpoints(table, floor)
    if endpoints and _sites_differ(total):
        yield Oddity(Kind.OTHER_ENDPOINT, name, listing(endpoints), tuple(endpoints), is_fault=True)


def other_endpoints(total: Integers, shown: Sequence[SiteSummary]) -> Iterator[Finding]:
    """Yield the network's finding, if there is one. Its column is `COL` if no site shows its figures."""
    if _sites_differ(total):
        oddities = {site.name: each for site in shown for each in site.found if each.kind == Kind.OTHER_ENDPOINT}
        column = next((oddity.column for oddity in oddities.values()), "COL")
        yield Finding(Kind.OTHER_ENDPOINT, column, stops=True, sites=int(total[1]), shown=oddities)


def _sites_differ(total: Integers) -> bool:
    """Where some site has several values, the column is no endpoint, or that site would have refused the run."""
    with_several, with_one, hashes, squares = total.tolist()
    return bool(not with_several and with_one * squares != hashes**2)


def _endpoints(table: Table, floor: int) -> tuple[str, list[str]]:
    """The column that names the site's endpoints, and their keys. Fewer rows than the floor have none."""
    columns = endpoint_columns(table)
    if not columns or any(map(table.is_real, columns)):
        return "", []
    rows, endpoints = table.keys(columns[0])
    if units_among(rows >= 0, groups_if_any(table)) < floor:
        return "", []
    return table.spelling(columns[0]), endpoints
