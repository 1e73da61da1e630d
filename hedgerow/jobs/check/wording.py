"""The findings as sentences, each with what to do about it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.errors import listing
from hedgerow.formatting import argument
from hedgerow.jobs.check.site_differences import KINDS, SiteSummary, compared_columns
from hedgerow.jobs.schema.columns import REPEATED_IDENTIFIER
from hedgerow.outcomes import kind_of
from hedgerow.settings import Settings
from hedgerow.storage.records import Integers

_RECODE = "If so, bring each such site into line with --recode {recode}."
_UNITS = "If the units differ, convert them at the site."
_SENTENCES = {
    "lacks classes": "The target {column!r} may be coded differently at {sites}. " + _RECODE,
    "own classes": "The target {column!r} may be coded differently at {sites}. " + _RECODE,
    "higher": "The column {column!r} is far higher at {sites} than elsewhere. " + _UNITS,
    "lower": "The column {column!r} is far lower at {sites} than elsewhere. " + _UNITS,
    "constant": "The column {column!r} is constant at {sites}. If that means 'not measured', add --missing {missing}.",
    "own categories": "The column {column!r} may be coded differently at {sites}. " + _RECODE,
    "missing": "The column {column!r} is mostly missing at {sites}.",
}
_MOST_OF_A_KIND = 6
_MOST_SITES = 5
_SHARE_LOST = 0.1


def site_warnings(schema: Schema, flagged: Integers, shown: Sequence[SiteSummary]) -> list[str]:
    """A sentence for each oddity of a column. `flagged` counts the sites that have it, shown or not."""
    warnings = []
    for kind, counts in zip(KINDS, _minority(flagged), strict=True):
        columns = {name: int(count) for name, count in zip(compared_columns(schema), counts, strict=True) if count}
        widest = sorted(columns, key=lambda name: -columns[name])
        for column in widest[:_MOST_OF_A_KIND]:
            details = {site.name: found[column] for site in shown if column in (found := site.oddities.get(kind, {}))}
            value = next(iter(details.values()), "always VALUE").removeprefix("always ").strip("'")
            at = next(iter(details)) if len(details) == columns[column] == 1 else "SITE"
            rules = {"recode": argument(f"{at}/{column}:OLD=NEW"), "missing": argument(f"{column}={value}")}
            warnings.append(_SENTENCES[kind].format(column=column, sites=_sites(details, columns[column]), **rules))
        if others := widest[_MOST_OF_A_KIND:]:
            warnings[-1] += f" The same holds at some sites for {listing(others)}."
    return warnings


def _minority(flagged: Integers) -> Integers:
    """One site's own class is a class that all others lack, so only the smaller side is named."""
    lacking, owning = flagged[:2]
    fewer_own = (owning > 0) & ((owning < lacking) | (lacking == 0))
    return np.vstack([np.where(fewer_own, 0, lacking), np.where(fewer_own, owning, 0), flagged[2:]])


def _sites(details: dict[str, str], count: int) -> str:
    named = [f"{name!r} ({detail})" for name, detail in details.items()][:_MOST_SITES]
    sites = "1 site" if count == 1 else f"{count} sites"
    if not named:
        return sites
    if count == 1:
        return f"site {named[0]}"
    return f"{sites}: {', '.join(named)}" + (f" and {count - len(named)} more" if count > len(named) else "")


def schema_warnings(schema: Schema, settings: Settings) -> list[str]:
    """What the network-wide counts show by themselves."""
    labels = (warning for target in schema.targets for warning in kind_of(schema).warnings(target))
    kinds = (labels, _ungrouped(schema, settings), _nearly_numbers(schema, settings), _rows_lost(schema, settings))
    return [warning for kind in kinds for warning in islice(kind, _MOST_OF_A_KIND)]


def _ungrouped(schema: Schema, settings: Settings) -> Iterator[str]:
    for name, reason in schema.left_out.items():
        if reason == REPEATED_IDENTIFIER and settings.group is None:
            yield (
                f"The column {name!r} looks like an identifier with several rows each, and is left out. Add --group "
                f"{argument(name)} to keep such rows in one fold, or held-out scores will be too good."
            )


def _nearly_numbers(schema: Schema, settings: Settings) -> Iterator[str]:
    declared = set(map(name_key, settings.categorical))
    for column in schema.categorical:
        words = [level for level in column.levels if not re.fullmatch(r"-?\d+(\.\d+)?", level)]
        if words and len(column.levels) >= 4 * len(words) and name_key(column.name) not in declared:
            yield (
                f"The column {column.name!r} holds numbers, but also {listing(words, 3)}, so it is read as categories. "
                f"To read it as numbers, add --missing {argument(f'{column.name}={words[0]}')} or use --recode."
            )


def _rows_lost(schema: Schema, settings: Settings) -> Iterator[str]:
    for column in schema.categorical:
        if column.other >= _SHARE_LOST * schema.rows:
            rule = f"the {len(column.levels)} commonest are kept, with min-category-count={settings.min_category_count}"
            yield (
                f"In the column {column.name!r}, {column.other / schema.rows:.0%} of the rows hold categories too rare "
                f"to be used ({rule}). Merge categories with --recode."
            )
