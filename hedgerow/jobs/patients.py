"""Group the rows by patient where a site has found an identifier that repeats, and the run names no `--group`.

Otherwise one patient's rows would be both learned from and scored, and would count as independent in every interval.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.table import Table
from hedgerow.disclosure.identifiers import NUMBER, PERSON, Identifiers, certain
from hedgerow.formatting import argument

# These match a name in lower case, without spaces or punctuation.
_OF_A_PERSON = re.compile(
    rf"(unique)?{PERSON}({NUMBER}|code|key)?|(unique)?pid|.*(mrn|ssn|usubjid)|(nhs|medicalrecord)(id|no|number)"
)
_PLAIN_ID = re.compile(r"id|identifier")
_SHARED_BY_STRANGERS = re.compile(r"(first|last|given|family|sur|fore)name|.*(phone|mobile|fax|tel)(no|number)?")
_PLACEHOLDER = re.compile(
    r"0*|99+[78]?|888+|777+|[a-z]+(000+|999+)|x+|(unknown|missing|anonym|not|no(id|ne|mrn))[a-z]*"
    r"|unk|anon|guest|pending|tb[acd]|unassigned|unidentified"
)
_MOST_VISITS = 20  # a placeholder may also be someone's number, unless it has more rows, and twice those of any other


def letters(name: str) -> str:
    """A name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def names_people(name: str) -> bool:
    """Whether an identifier's name says that each value is one person, and not a family or a ward.

    >>> names_people("Patient ID"), names_people("USUBJID"), names_people("id"), names_people("family_id")
    (True, True, True, False)
    """
    return bool(_OF_A_PERSON.fullmatch(letters(name)) or _PLAIN_ID.fullmatch(letters(name)))


def has_one_row_a_patient(table: Table) -> bool:
    """Whether a column that is named for the patient differs in every row. A plain `id` may only number the rows."""
    return any(_OF_A_PERSON.fullmatch(letters(key)) and table[key].nunique() == len(table) for key in table.columns)


def repeated_identifier(table: Table, identifiers: Identifiers) -> str:
    """Find the identifier that ties some of the table's rows together. Its name is empty if there is none.

    An identifier that is named for the patient decides, even by not repeating. Of several that repeat, the one with
    the fewest values is taken, which is the patient and not the visit.
    """
    roles = {name_key(name) for name in (*table.settings.label_columns, table.settings.site_column or "")}
    found = sorted(key for key in certain(identifiers) if key in table and key not in roles)
    personal = [key for key in found if _OF_A_PERSON.fullmatch(letters(key))]
    others = [key for key in found if not _SHARED_BY_STRANGERS.fullmatch(letters(key))]
    repeated = [key for key in personal or others if identifiers[key] == "repeated"]
    if not repeated:
        return ""
    key = min(repeated, key=lambda key: (not names_people(key), table.columns[key].nunique()))
    if table.is_real(key) or not known_values(table, key).take(table.positions).dropna().duplicated().any():
        return ""
    return table.spelling(key)


def known_values(table: Table, name: str) -> Column:
    """An identifier's whole column, with a placeholder such as 0 or `unknown` as missing."""
    column = table.columns[name_key(name)]
    counts = column.value_counts()
    if len(counts) < 2 or counts.iloc[0] <= max(_MOST_VISITS, 2 * counts.iloc[1]):
        return column
    commonest = value_key(str(counts.index[0]))
    if commonest.startswith("-") or _PLACEHOLDER.fullmatch(letters(commonest)):
        return column.mask(column == counts.index[0])
    return column


def agreed_group(found: Mapping[str, str]) -> str:
    """The name that the run gives its groups: the commonest among the sites that found a `repeated_identifier`."""
    return Counter(sorted(found.values())).most_common(1)[0][0]


def grouped(table: Table, group: str, own: str = "") -> Table:
    """Return the table as if the run had been given `--group`, unless it was or `group` is empty.

    `own` is this site's name for that column, if it has another. A row without a value is a group of its own, and so
    is every row of a table without the column.
    """
    if not group or table.settings.group is not None:
        return table
    if (own or group) in table:
        column = known_values(table, own or group)
    else:
        column = pd.Series(np.nan, next(iter(table.columns.values())).index, name=group)
    settings = table.settings.model_copy(update={"group": group, "empty_group": "alone"})
    return replace(table, settings=settings, columns=table.columns | {name_key(group): column})


def grouping_notice(group: str, describes: bool) -> str:
    """Tell the user which identifier the run took as its `--group`, and to what effect."""
    effect = (
        "The table counts rows, not people, and its floor counts groups."
        if describes
        else "Rows that share a value count as one group in every interval and floor, and no fold splits them."
    )
    return (
        f"The identifier {group!r} repeats, so the run took it as its --group. {effect} If such rows have nothing to "
        f"do with each other, add --real {argument(group)}."
    )
