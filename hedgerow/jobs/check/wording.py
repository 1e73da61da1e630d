"""The findings as sentences, each with what to do about it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.errors import listing
from hedgerow.formatting import argument
from hedgerow.jobs.check.camps import TESTS, sides_to_name
from hedgerow.jobs.check.site_differences import compared_columns
from hedgerow.jobs.check.summary import KINDS, Flags, SiteSummary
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
    "swapped": "The target {column!r} may have its classes swapped at {sites}: they go with the columns the opposite "
    "way from elsewhere. Find out which coding is right, and swap the other with --recode {recode} for each class.",
    "low values": "The column {column!r} is far lower at {sites} than at the other sites. " + _UNITS,
    "high values": "The column {column!r} is far higher at {sites} than at the other sites. " + _UNITS,
    "low codes": "The column {column!r} may be coded differently at {sites}. " + _RECODE,
    "high codes": "The column {column!r} may be coded differently at {sites}. " + _RECODE,
    "sentinel": "The column {column!r} holds what looks like a code and not a measurement at {sites}. If it means "
    "'not measured', add --missing {missing}.",
    "two scales": "The column {column!r} is on two scales within {sites}. " + _UNITS,
    "missing": "The column {column!r} is mostly missing at {sites}.",
}
_MOST_OF_A_KIND = 6
_MOST_SITES = 5
_SHARE_LOST = 0.1


def site_warnings(schema: Schema, flagged: Flags, shown: Sequence[SiteSummary]) -> list[str]:
    """A sentence for each oddity of a column. `flagged` counts the sites that have it, shown or not."""
    warnings, coded = [], {target.name: target.columns[-1] for target in schema.targets}  # a time's event column
    for kind, counts in _to_name(flagged).items():
        columns = {name: int(count) for name, count in zip(compared_columns(schema), counts, strict=True) if count}
        widest = sorted(columns, key=lambda name: -columns[name])
        for column in widest[:_MOST_OF_A_KIND]:
            details = {site.name: found[column] for site in shown if column in (found := site.oddities.get(kind, {}))}
            value = next(iter(details.values()), "always VALUE").removeprefix("always ").strip("'")
            value = value.split(", ")[0] if kind == "sentinel" else value
            at = next(iter(details)) if len(details) == columns[column] == 1 else "SITE"
            rules = {
                "recode": argument(f"{at}/{coded.get(column, column)}:OLD=NEW"),
                "missing": argument(f"{column}={value}"),
            }
            warnings.append(_SENTENCES[kind].format(column=column, sites=_sites(details, columns[column]), **rules))
        if others := widest[_MOST_OF_A_KIND:]:
            warnings[-1] += f" The same holds at some sites for {listing(others)}."
    return warnings


def _to_name(flagged: Flags) -> dict[str, Integers]:
    """For each kind, the number of sites to name by column. One difference, seen from two sides, is told once."""
    counts = dict(zip(KINDS, flagged.oddities.copy(), strict=True))
    # One site's own class is a class that all others lack, so only the smaller side is named.
    lacking, owning = counts["lacks classes"], counts["own classes"]
    fewer_own = (owning > 0) & ((owning < lacking) | (lacking == 0))
    lacking[fewer_own], owning[~fewer_own] = 0, 0
    apart = counts["higher"] + counts["lower"] + counts["own categories"] + counts["constant"]
    for kind in ("low codes", "high codes"):  # the other sites lack one site's code for a missing value
        counts[kind][counts["sentinel"] > 0] = 0
    for test in ("codes", "values"):
        low, high = counts[f"low {test}"], counts[f"high {test}"]
        for place, sides in enumerate(flagged.sides[TESTS.index(test)].T.tolist()):
            named = sides_to_name(sides, low[place], high[place]) if apart[place] < min(sides[:2]) else []
            low[place], high[place] = low[place] * ("low" in named), high[place] * ("high" in named)
            if named:
                apart[place] = sum(sides)
                for kind in ("higher", "lower", "own categories"):
                    counts[kind][place] = 0
    return counts


def copy_warnings(sites: int, shown: Sequence[SiteSummary], settings: Settings) -> list[str]:
    """A sentence on the copies of rows, which this many sites found."""
    if not sites:
        return []
    where = _sites({site.name: f"{site.copies:,} of {site.rows:,} rows" for site in shown if site.copies}, sites)
    if settings.group:
        return [
            f"Some rows are copies of rows in another group, at {where}. Folds follow --group, so held-out scores may "
            "be too good. Remove the copies, or give them one group."
        ]
    return [
        f"Some rows are copies of others in every feature, at {where}. Copies share a fold, so they do not flatter "
        "the held-out scores. The model counts each as a further case and may be too sure of itself, so remove them "
        "unless they are separate cases."
    ]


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
    return [warning for kind in (*kinds, _retired(settings)) for warning in islice(kind, _MOST_OF_A_KIND)]


def _retired(settings: Settings) -> Iterator[str]:
    for key in settings.retired:
        if settings.as_config()[key] is not None:
            yield f"The setting {key} is retired and changes nothing. You can leave it out."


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
