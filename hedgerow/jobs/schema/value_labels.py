"""Hold the sites' value labels to each other, wherever a code and not its label decides what a row means.

Files from SPSS, Stata and SAS store a code for each answer, and a *value label* that says what the code means. Each
site introduces its columns with a `Coding`, which has only short hashes of the labels. The run is refused if one code
would be pooled under two meanings.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np

from hedgerow.data import cells
from hedgerow.data.cells import name_key, value_key
from hedgerow.data.criteria import criteria_of
from hedgerow.data.labels import ValueLabels
from hedgerow.data.rows import codes_of
from hedgerow.data.rules import WHOLE_COLUMN, escaped, parse_real
from hedgerow.data.table import Table
from hedgerow.data.units import LEAST_ROWS_TO_NAME
from hedgerow.disclosure.floor import Floor, strictest
from hedgerow.errors import BadInput
from hedgerow.formatting import argument
from hedgerow.settings import Settings
from hedgerow.storage.records import record

Form = Literal["labels", "scale", "bare", "words", ""]
Checks = dict[str, int]  # by code: one byte of a hash of its label, which tells labels apart and cannot spell one
_LONGEST_CODE = 3  # characters. Longer codes may number people, so they share one check and are not listed.


@record
class Coding:
    """How one column stands to its value labels at one site.

    Attributes
    ----------
    form
        `labels` for codes that are read as their labels, `scale` for labelled codes that are read as numbers, `bare`
        for numbers without labels, `words` for other text, and nothing for a column that is empty or not compared.
    checks, named
        The checks of all its labels, and of those whose codes an option names.
    chosen
        The label of each code that `--positive` or `--reference` names, if enough rows hold it.
    """

    form: Form
    checks: Checks
    named: Checks
    chosen: dict[str, str]


def codings_of(table: Table, pooled: Collection[str]) -> dict[str, Coding]:
    """Describe the `pooled` columns and those of the criteria, by their keys. None of them may be an identifier."""
    criteria = criteria_of(table)
    real = parse_real(table.settings.real, table.remarks.site, table.columns)
    codings = {}
    for key in sorted({*pooled, *(name_key(criterion.column) for criterion in criteria)}):
        labels, named = table.labels(key), _checks(table.remarks.ruled_codes.get(key, ValueLabels()))
        for criterion in criteria:
            if name_key(criterion.column) == key:
                named |= _checks(labels.of_codes([criterion.value]) if criterion.is_equality else labels)
        chosen = _chosen_labels(table, key)
        named |= _checks(labels.of_codes(_chosen_levels(table.settings, key)))
        form = _form(table, key) if key in pooled else ""
        checks = _checks(labels) if key in pooled else {}
        if WHOLE_COLUMN in real.get(key, ()):
            checks, named = {}, {}
        codings[key] = Coding(form, checks, named, chosen)
    return codings


def goes_by_code(name: str, sites: Mapping[str, Coding], is_target: bool) -> bool:
    """Say whether a column's labels must give way to their codes, since another site has it as numbers.

    Raises
    ------
    BadInput
        If they must, but a third site has words or it is a target, whose labels tell the event.
    """
    at = {coding.form: site for site, coding in reversed(list(sites.items()))}
    numbered = at.get("bare", at.get("scale"))
    if "labels" not in at or numbered is None:
        return False
    if is_target or "words" in at:
        raise BadInput(
            f"The column {name!r} has value labels at site {at['labels']!r} and only codes at site {numbered!r}. Give "
            f"each code its label there, with --recode {argument(f'{escaped(numbered)}/{escaped(name)}:CODE=LABEL')}."
        )
    return True


def refuse_other_labels(name: str, sites: Mapping[str, Coding], pools_codes: bool) -> None:
    """Refuse a code that two sites label differently, if an option names it or the run `pools_codes`."""
    labelled: dict[str, dict[int, str]] = defaultdict(dict)
    for site, coding in sites.items():
        for code, check in (coding.named | coding.checks if pools_codes else coding.named).items():
            labelled[code].setdefault(check, site)
    for code, at in labelled.items():
        if len(at) > 1:
            first, second, *_ = at.values()
            if pools_codes:
                cause = "the column is pooled by its codes"
                rule = argument(f"{escaped(second)}/{escaped(name)}:OLD=NEW")
                way_out = f"Bring the codes into line with --recode {rule}."
            else:
                cause, way_out = "an option goes by that code", "Name the label in its place."
            which = f"the code {code}" if code else "some code"
            raise BadInput(
                f"In the column {name!r}, {which} has one value label at site {first!r} and another at site "
                f"{second!r}, and {cause}. {way_out} If the labels mean the same, add --real {argument(escaped(name))}."
            )


def with_chosen_labels(settings: Settings, chosen: Mapping[str, Mapping[str, str]]) -> Settings:
    """Put its label in place of each code in `--positive` and `--reference`. `chosen` is by the column's key."""
    update: dict[str, object] = {}
    for target in settings.target:
        labels = chosen.get(name_key(target), {})
        if settings.positive is not None and labels.get(str(settings.positive)):
            update["positive"] = labels[str(settings.positive)]
    references = _references(settings)
    if references:
        update["reference"] = tuple(
            f"{name}{sign}{chosen.get(name_key(name), {}).get(level, level)}" for name, sign, level in references
        )
    return settings.model_copy(update=update)


def _references(settings: Settings) -> list[tuple[str, str, str]]:
    return [rule.rpartition("=") for rule in getattr(settings, "reference", ())]


def _chosen_levels(settings: Settings, key: str) -> list[str]:
    levels = [level for name, _, level in _references(settings) if name_key(name) == key]
    if settings.positive is not None and key in map(name_key, settings.target):
        levels.append(str(settings.positive))
    return levels


def _chosen_labels(table: Table, key: str) -> dict[str, str]:
    floor, chosen = Floor(strictest(LEAST_ROWS_TO_NAME, table.settings.min_category_count)), {}
    for level in _chosen_levels(table.settings, key):
        for label in table.labels(key).of_codes([level]).by_code.values():
            if floor.is_large(int(np.count_nonzero(codes_of(table, key, [value_key(label)]) == 0))):
                chosen[level] = label
    return chosen


def _form(table: Table, key: str) -> Form:
    column, labels = table.columns[key], table.labels(key)
    if column.dtype.kind == "M" or not table.filled(key).any():
        return ""
    # What is both a label and a code means the label, so such a column never goes by its codes.
    has_words = bool(labels) and not any(map(cells.is_number, labels.by_code.values()))
    if has_words and all(map(cells.is_number, cells.words(table.remarks.codes[key]).cat.categories)):
        return "scale" if column.dtype.kind == "f" else "labels"
    return "bare" if column.dtype.kind == "f" or all(map(cells.is_number, table.keys(key)[1])) else "words"


def _checks(labels: ValueLabels) -> Checks:
    """Labels that say that there is no answer are all alike."""
    meanings: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for code, label in labels.by_code.items():
        key = value_key(code)
        is_answer = code not in labels.no_answers
        if len(key) <= _LONGEST_CODE:
            meanings[key].append((key, value_key(label) if is_answer else ""))
        elif is_answer:  # long codes share one check, in which a site's further 9998 must not count as a difference
            meanings[""].append((key, value_key(label)))
    return {code: hashlib.sha256(ascii(sorted(own)).encode()).digest()[0] for code, own in meanings.items()}
