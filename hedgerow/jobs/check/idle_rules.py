"""Find a rule of `--missing` or `--recode` that changes no cell at any site.

The answer would tell whether anyone holds a value. So a deployed site owns up to a match only if the floor's number of
its cells have it, and a rule without such a match draws a warning and no refusal.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.rules import EVERY_COLUMN, at_site, parse_rules
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans


def find_matches(site: Site, table: Table, read: Sequence[str]) -> Booleans:
    """Mark, for each rule, whether it is for a column that this site reads, and whether it matches a cell there.

    Other columns are passed over, since a rule for an identifier could ask whether one person is in the table.
    """
    settings = table.settings
    keys = set(map(name_key, [*read, *filter(None, [settings.site_column])]))
    rules = [parse_rules([rule], ()) for rule in settings.missing] + [parse_rules((), [r]) for r in settings.recode]
    found, floor = np.zeros((len(rules), 2), bool), Floor(site.floor if site.has_secrets else 1)
    for place, rule in enumerate(rules):
        ((key, changes),) = rule.items()
        key = at_site(rule, table.remarks.site, table.columns).get(key, key)
        columns = keys if key == EVERY_COLUMN else keys & {key}
        named = [table.remarks.matched.get(each, Counter())[old] for each in columns for old in changes]
        found[place] = bool(columns), floor.is_large(max(named, default=0))
    return found


def judge_rules(site: Site, settings: Settings, matches: Booleans, saved: Collection[str]) -> list[str]:
    """Warn of the rules that no site's `find_matches` has a match for. Refuse such a `--recode` unless `saved`."""
    is_idle = matches[:, 0] & ~matches[:, 1]
    missing = [rule for rule, idle in zip(settings.missing, is_idle, strict=False) if idle]
    recode = [rule for rule, idle in zip(settings.recode, is_idle[len(settings.missing) :], strict=True) if idle]
    if site.has_secrets:
        return [
            f"{option} {listing(rules)} matches few cells or none, and the sites do not say which. Check its spelling."
            for option, rules in (("--missing", missing), ("--recode", recode))
            if rules
        ]
    new = [rule for rule in recode if rule not in saved]
    if new:
        raise BadInput(
            f"--recode {listing(new)} matches no cell at any site. A rule names whole values as the files write them, "
            "and no ranges or patterns. Correct it, or leave it out."
        )
    return [
        f"{option} {listing(rules)} matches no cell at any site, and so changes nothing."
        for option, rules in (("--missing", missing), ("The model's --recode", recode))
        if rules
    ]
