"""The findings as sentences, each with what to do about it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice

from hedgerow.data.cells import name_key
from hedgerow.data.rules import escaped
from hedgerow.data.schema import Schema
from hedgerow.errors import listing
from hedgerow.formatting import argument
from hedgerow.jobs.check.findings import Finding, Kind, SiteSummary
from hedgerow.outcomes import kind_of
from hedgerow.settings import Settings

WILL_STOP = "Training will stop at this."
_CODED_DIFFERENTLY = "The column {column!r} may be coded differently at {sites}."
_TARGET_CODED_DIFFERENTLY = "The target {column!r} may be coded differently at {sites}."
_SENTENCES = {
    Kind.CRITERION_SPELLING: "--where compares {column!r} with a value that is never found at {sites}. The "
    "column holds values of its own there.",
    Kind.OTHER_ENDPOINT: "The column {column!r} names different endpoints at {sites}, which would be mixed into one.",
    Kind.TWO_SPELLINGS: "The column {column!r} seems to spell one level in two ways at {sites}.",
    Kind.SENTINEL: "The column {column!r} holds what looks like a code and not a measurement at {sites}.",
    Kind.REVERSED_EVENT: "The column {column!r} may be the wrong way round at {sites}: its events fall where the other "
    "sites' censored rows do.",
    Kind.REPEATS_TIME: "The column {column!r} repeats the follow-up time {target!r}, which is not known when follow-up "
    "starts.",
    Kind.GIVEAWAY: "The column {column!r} gives the target {target!r} away almost by itself.",
    Kind.MERGED_CLASSES: "After --recode, the target {column!r} has only one class at {sites}.",
    Kind.LACKS_CLASSES: _TARGET_CODED_DIFFERENTLY,
    Kind.OWN_CLASSES: _TARGET_CODED_DIFFERENTLY,
    Kind.SWAPPED: "The target {column!r} may have its classes swapped at {sites}: they go with the columns the "
    "opposite way from elsewhere.",
    Kind.HIGHER: "The column {column!r} is far higher at {sites} than elsewhere.",
    Kind.LOWER: "The column {column!r} is far lower at {sites} than elsewhere.",
    Kind.LOW_VALUES: "The column {column!r} is far lower at {sites} than at the other sites.",
    Kind.HIGH_VALUES: "The column {column!r} is far higher at {sites} than at the other sites.",
    Kind.CONSTANT: "The column {column!r} is constant at {sites}.",
    Kind.OWN_CATEGORIES: _CODED_DIFFERENTLY,
    Kind.LOW_CODES: _CODED_DIFFERENTLY,
    Kind.HIGH_CODES: _CODED_DIFFERENTLY,
    Kind.TWO_SCALES: "The column {column!r} is on two scales within {sites}.",
    Kind.MISSING: "The column {column!r} is mostly missing at {sites}.",
}
_OF_UNITS = (Kind.HIGHER, Kind.LOWER, Kind.LOW_VALUES, Kind.HIGH_VALUES, Kind.TWO_SCALES)
_MOST_OF_A_KIND = 6  # findings that are told in full
_MOST_SITES = 5  # that one sentence names
_SHARE_LOST = 0.1  # of a column's rows, in categories under the floor, that is worth a warning


def finding_warnings(findings: Sequence[Finding], settings: Settings, is_forecast: bool = True) -> list[str]:
    """Tell each finding in a few sentences. Of many findings of one kind, the later ones are only listed.

    A finding that stops a run is a warning only in `check`, where it `is_forecast`.
    """
    warnings = []
    for _, of_a_kind in groupby(findings, key=lambda finding: (finding.kind, finding.stops)):
        alike = list(of_a_kind)
        warnings += [_told(finding, settings, is_forecast) for finding in alike[:_MOST_OF_A_KIND]]
        others = alike[_MOST_OF_A_KIND:]
        if others:
            warnings[-1] += f" The same holds at some sites for {listing(finding.column for finding in others)}."
            warnings[-1] += _one_rule_for_all(alike)
    return warnings


def _one_rule_for_all(findings: Sequence[Finding]) -> str:
    """Offer one `--missing` in place of many, if many columns hold the same code."""
    coded = (finding for finding in findings if finding.kind == Kind.SENTINEL)
    columns_by_code = Counter(code for finding in coded for code in _values(finding))
    for code, columns in columns_by_code.most_common(1):
        if columns > _MOST_OF_A_KIND:
            return f" If {code} means 'not measured' in every column, one rule will do: --missing {argument(code)}."
    return ""


def refusal(findings: Sequence[Finding], misread: Sequence[str], settings: Settings) -> str:
    """Say why a run stops, and the ways to go on. The doubts in reading come in words, as `misread`."""
    told = " ".join([*misread[:_MOST_OF_A_KIND], *finding_warnings(findings, settings, is_forecast=False)])
    return f"The data check stopped the run, since its figures would be wrong. {told}"


def _told(finding: Finding, settings: Settings, is_forecast: bool) -> str:
    details = {name: oddity.detail for name, oddity in finding.shown.items()}
    sites = _sites(details, finding.sites)
    if finding.kind == Kind.TWO_SPELLINGS and len(details) > 1 and len(set(details.values())) == 1:
        sites = f"{finding.sites} sites taken together ({next(iter(details.values()))})"  # each may hold only one
    sentences = [_SENTENCES[finding.kind].format(column=finding.column, sites=sites, target=finding.target)]
    sentences += filter(None, [_remedy(finding, settings)])
    if finding.stops:
        if is_forecast:
            sentences.append(WILL_STOP)
        sentences.append(f"If it is right as it stands, add {_options('--real', _to_vouch_for(finding))}.")
    return " ".join(sentences)


def _to_vouch_for(finding: Finding) -> list[str]:
    """The narrowest values of `--real` that let the run go on: by site, if every site is named, and by value."""
    column = escaped(finding.column)
    if finding.kind in (Kind.OTHER_ENDPOINT, Kind.TWO_SPELLINGS):  # which are no single site's doing
        return [column]
    is_of_values = finding.kind in (Kind.SENTINEL, Kind.CONSTANT)
    if not 0 < finding.sites == len(finding.shown) <= _MOST_SITES:
        return (_codes(finding) or [f"{column}=VALUE"]) if is_of_values else [column]
    if not is_of_values:
        return [f"{escaped(site)}/{column}" for site in finding.shown]
    return _codes_by_site(finding)


def _codes_by_site(finding: Finding) -> list[str]:
    """Each value that a site quotes, as SITE/COL=VALUE."""
    column = escaped(finding.column)
    return [f"{escaped(site)}/{column}={value}" for site, oddity in finding.shown.items() for value in oddity.values]


def _remedy(finding: Finding, settings: Settings) -> str:
    """How to mend the fault, if it is one."""
    kind, column = finding.kind, escaped(finding.column)
    if kind == Kind.MISSING:
        return ""
    if kind == Kind.MERGED_CLASSES:
        return f"If the rule is meant for other sites, name each in it: --recode {argument(f'SITE/{column}:OLD=NEW')}."
    if kind == Kind.OTHER_ENDPOINT:
        choice = argument(f"{finding.column}=VALUE")
        return f"Give every site the rows of one endpoint, or keep the sites that have it with --where {choice}."
    if kind == Kind.TWO_SPELLINGS:
        changes = dict.fromkeys(change for oddity in finding.shown.values() for change in oddity.changes)
        rules = [f"{column}:{change}" for change in changes or ["OLD=NEW"]]
        return f"If they mean the same, add {_options('--recode', rules)}."
    if kind in _OF_UNITS:
        return "If the units differ, convert them at the site."
    if kind in (Kind.SENTINEL, Kind.CONSTANT):
        subject = "it" if kind == Kind.SENTINEL else "that"
        codes = _codes(finding)
        if any(oddity.is_local for oddity in finding.shown.values()):
            if settings.site_column:  # which takes no rule for one site
                return "If it means 'not measured', empty those cells in the file, since other sites' may be real."
            codes = _codes_by_site(finding)
        if codes:
            return f"If {subject} means 'not measured', add {_options('--missing', codes)}."
        return (
            "The value is not quoted, since few rows hold it or the site keeps its figures to itself. If it means "
            f"'not measured', add --missing {argument(f'{column}=VALUE')} with that value."
        )
    if kind in (Kind.REPEATS_TIME, Kind.GIVEAWAY):
        is_used = name_key(finding.column) in map(name_key, settings.use)
        way = "by taking it out of --use" if is_used else f"with --ignore {argument(finding.column)}"
        return f"If it is not known when a prediction is needed, train without it, {way}."
    return _recoding(finding, settings)


def _recoding(finding: Finding, settings: Settings) -> str:
    """The advice for a site that codes or spells a column otherwise."""
    column, site = escaped(finding.column), next(iter(finding.shown), "SITE")
    values = [escaped(value) for value in finding.shown[site].values] if finding.shown else []
    if finding.kind in (Kind.SWAPPED, Kind.REVERSED_EVENT):
        if settings.site_column:  # which takes no rule for one site
            return "Find out which coding is right, and correct the other in the file."
        first, second = values if len(values) == 2 else ("ONE", "OTHER")
        rules = [f"{escaped(site)}/{column}:{old}={new}" for old, new in ((first, second), (second, first))]
        return f"Find out which coding is right, and swap the other, as in {_options('--recode', rules)}."
    if finding.kind == Kind.CRITERION_SPELLING and not finding.shown:
        return (
            "A site that keeps few rows or none is not named, so run `hedgerow check` without --where to compare the "
            f"sites' values. If OLD means the criterion's value NEW, add --recode {argument(f'{column}:OLD=NEW')}."
        )
    new = values[0] if values and finding.kind == Kind.CRITERION_SPELLING else "NEW"
    if settings.site_column:
        return f"If so, correct the file, or join two spellings with --recode {argument(f'{column}:OLD={new}')}."
    rules = [f"{escaped(name)}/{column}:{change}" for name, each in finding.shown.items() for change in each.changes]
    if rules and finding.sites == 1:
        return (
            f"If its codes mean the others' in the same order, add {_options('--recode', rules)}. If not, give each "
            "code its own meaning in such rules."
        )
    at = escaped(site) if finding.sites == 1 else "SITE"
    condition = "If one of them means the same" if finding.kind == Kind.CRITERION_SPELLING else "If so"
    return f"{condition}, bring each such site into line with --recode {argument(f'{at}/{column}:OLD={new}')}."


def _values(finding: Finding) -> list[str]:
    """Each value that some site quotes, once."""
    return list(dict.fromkeys(value for oddity in finding.shown.values() for value in oddity.values))


def _codes(finding: Finding) -> list[str]:
    """Each quoted value, as COL=VALUE."""
    rules = [f"{escaped(finding.column)}={value}" for value in _values(finding)]
    return rules if finding.stops or finding.kind == Kind.SENTINEL else rules[:1]


def _options(option: str, values: Sequence[str]) -> str:
    return " ".join(f"{option} {argument(value)}" for value in values)


def copy_warnings(sites: int, shown: Sequence[SiteSummary], settings: Settings) -> list[str]:
    """Warn of the copies of rows, which this many `sites` found."""
    if not sites or settings.frequency_weight:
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


def schema_warnings(schema: Schema, settings: Settings, real: Collection[str]) -> list[str]:
    """Tell what the network's counts show by themselves. `real` has the keys of the columns that `--real` names."""
    labels = (warning for target in schema.targets for warning in kind_of(schema).warnings(target))
    kinds = (
        labels,
        _ungrouped(schema, settings, real),
        _nearly_numbers(schema, settings),
        _rows_lost(schema, settings),
    )
    return [warning for kind in kinds for warning in islice(kind, _MOST_OF_A_KIND)]


def _ungrouped(schema: Schema, settings: Settings, real: Collection[str]) -> Iterator[str]:
    for name, reason in schema.left_out.items():
        if reason.cause == "repeated_identifier" and settings.group is None and name_key(name) not in real:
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
