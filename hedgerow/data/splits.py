"""Split one table into simulated sites, by a column or by dealing its rows, and hide labels for experiments."""

from pathlib import Path

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import name_key, natural, value_key
from hedgerow.data.read import may_have_labels
from hedgerow.data.rows import require_columns
from hedgerow.data.rules import parse_rules
from hedgerow.data.table import Source, Table, cells_in, load_table
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.settings import Settings
from hedgerow.settings.common import MOST_SIMULATED_SITES
from hedgerow.storage.records import AnyArray, Booleans, Integers


def site_of_rows(table: Table) -> pd.Categorical:
    """Find each row's site under `site-column`. The categories are the sites, whatever the rows' order.

    Values compare as categories do. A site is named by its commonest spelling. The rows with no value come last, as
    the site `no COL`.

    >>> table = load_table(pd.DataFrame({"ward": ["10", "B", None, "b", "9", "B"]}), Settings(site_column="ward"))
    >>> site_of_rows(table).tolist(), site_of_rows(table).categories.tolist()
    (['10', 'B', 'no ward', 'B', '9', 'B'], ['9', '10', 'B', 'no ward'])
    """
    name = table.settings.site_column
    assert name is not None
    require_columns(table, [name], "which --site-column names")
    codes, keys = table.keys(name)
    rows = cells.words(table[name]).value_counts().to_dict()
    spellings = sorted(map(str, rows), key=lambda text: (-rows[text], len(text), text), reverse=True)
    names = {value_key(text): text for text in spellings}  # the last of each key wins
    nameless = f"no {name.strip()}"
    while value_key(nameless) in keys:
        nameless = f"({nameless})"
    sites = pd.Categorical.from_codes(codes % (len(keys) + 1), pd.Index([*map(names.get, keys), nameless]))
    ordered = [*map(names.get, sorted(keys, key=natural)), nameless]
    return sites.reorder_categories(ordered).remove_unused_categories()


def split_by_column(source: Source, settings: Settings) -> dict[str, Integers]:
    """Return the row numbers of each site that `site-column` names, by the site's name.

    Only that column is judged, because the sites must be counted before a run can say how to read the others.

    Raises
    ------
    BadInput
        If the column is absent or a target, gives too many sites, or if a rule holds at one site only.
    """
    name = settings.site_column
    assert name is not None
    if name_key(name) in map(name_key, settings.label_columns):
        raise BadInput(f"{name!r} cannot be both the --site-column and a target.")
    header, column = _typed_column(source, settings, name)
    rules = parse_rules(settings.missing, settings.recode)
    limited = [rule for rule in rules if "/" in rule and rule not in map(name_key, header)]
    if limited:
        raise BadInput(
            f"The rules for {listing(limited)} hold at one site, but --site-column reads the file once for all its "
            "sites. Make them rules for every site, or give each site a file of its own."
        )
    if isinstance(source, pd.DataFrame) or not may_have_labels(Path(source)):
        sites = site_of_rows(load_table(column, settings))
    else:  # a rule may name a code, which the column as it is shown lacks
        sites = site_of_rows(load_table(source, settings, text=header))
    count = len(sites.categories)
    if count > MOST_SIMULATED_SITES:
        raise BadInput(
            f"The --site-column {name!r} gives {count:,} sites, and a simulation takes at most "
            f"{MOST_SIMULATED_SITES:,}. Choose a column with fewer values."
        )
    return dict(zip(sites.categories, _rows_by_home(sites.codes), strict=True))


def _typed_column(source: Source, settings: Settings, name: str) -> tuple[list[str], pd.DataFrame]:
    """The header, and the site column alone with its cells as they were typed."""
    kept = []
    for part in cells_in(source, settings):
        header = list(map(str, part.columns))
        places = [place for place, each in enumerate(header) if name_key(each) == name_key(name)]
        if not places:
            raise BadInput(
                f"There is no column {name!r}, which --site-column names.",
                f"{suggestion(name, header)} The columns are {listing(header)}.".strip(),
            )
        kept.append(part.iloc[:, places[:1]])
    return header, pd.concat(kept)


def deal(
    labels: AnyArray, sites: int, split: str, seed: int, alpha: float = 0.3, groups: AnyArray | None = None
) -> list[Integers]:
    """Deal rows out to simulated sites, and return each site's row numbers. Every site gets a row.

    Parameters
    ----------
    labels
        Each row's class as an integer, or -1 where it has none.
    sites
        The number of sites.
    split
        `label-skew` gives each site as few classes as can be, and `dirichlet` draws its share of each class.
        Any other deals the rows evenly.
    seed
        The seed of the draws.
    alpha
        The concentration of the Dirichlet shares. A smaller one makes the sites less alike.
    groups
        Each row's group, which goes whole to the site that its first row drew.

    Raises
    ------
    BadInput
        If there are fewer rows, or groups, than sites.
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
        fullest = np.bincount(homes).argmax()
        homes[np.argmax(homes == fullest)] = empty
    return _rows_by_home(homes[unit_of_row])


def _rows_by_home(homes: AnyArray) -> list[Integers]:
    return np.split(np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes))[:-1])


def _sites_of_classes(sizes: list[int], sites: int) -> list[list[int]]:
    """As few classes at a site as can be, with spare sites going to the largest classes."""
    owned = [[label % sites] for label in range(len(sizes))]
    for spare in range(len(sizes), sites):
        rows_at_a_site = [size / len(own) for size, own in zip(sizes, owned, strict=True)]
        owned[int(np.argmax(rows_at_a_site))].append(spare)
    return owned


def hide_labels(labels: AnyArray, share: float, seed: int) -> Booleans:
    """Choose which rows lose their labels, so that each class keeps `share` of its rows, and at least one."""
    rng = np.random.default_rng([seed, 2])
    hidden = np.ones(len(labels), dtype=bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        hidden[rows[: max(1, round(share * len(rows)))]] = False
    return hidden
