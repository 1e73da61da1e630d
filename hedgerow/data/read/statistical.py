"""Files of Stata, SPSS and SAS: their codes, value labels, dates and case weights."""

import codecs
import io
import math
import re
from pathlib import Path
from typing import Any

from hedgerow.data.cells import Column, name_key, spell
from hedgerow.data.labels import ValueLabels
from hedgerow.data.notation import Conventions
from hedgerow.data.read.formats import Declarations, StoredTable, format_suffix, open_bytes
from hedgerow.data.read.precision import from_single, from_truncated
from hedgerow.data.read.time_formats import is_business_day, sas_times, spss_times, stata_times
from hedgerow.errors import BadInput, listing

# By suffix: pyreadstat's reader, and what the package's display formats mean.
STATISTICAL = {
    ".dta": ("read_dta", stata_times),
    ".sav": ("read_sav", spss_times),
    ".zsav": ("read_sav", spss_times),
    ".por": ("read_por", spss_times),
    ".sas7bdat": ("read_sas7bdat", sas_times),
    ".xpt": ("read_xport", sas_times),
    ".xport": ("read_xport", sas_times),
    ".ssp": ("read_xport", sas_times),
}
_UNICODE_STATA = re.compile(rb"<stata_dta><header><release>(11[89]|1[2-9]\d)")
_RECORD = 80  # bytes, of which a SAS transport file is made
_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD!{7}")
_SPSS_LAYOUT, _SPSS_WEIGHT = slice(64, 68), slice(76, 80)  # in the file's header
_READERS_OF_MISSING_CODES = ("read_dta", "read_sav", "read_sas7bdat")
_PORTABLE_START = 465  # characters of a banner, a table of characters, a signature and a version
_PORTABLE_BASE = 30  # of its numbers


def statistical(path: Path, conventions: Conventions) -> StoredTable:
    """Read a file of Stata, SPSS or SAS. Codes that it declares as missing are missing.

    Parameters
    ----------
    path
        The file, whose suffix is one of `STATISTICAL`.
    conventions
        Their `encoding` is that of the text, unless it is valid UTF-8. By default it is the one that the file declares.
        Their `sheet` says which table to read, if a SAS transport file holds several.
    """
    import pyreadstat

    suffix = format_suffix(path)
    reader, _ = STATISTICAL[suffix]
    with open_bytes(path) as stream:
        content = stream.read()
    if reader == "read_xport":
        content = _one_member(content, conventions.sheet)

    def read(encoding: str | None, **options: Any) -> tuple[Any, Any]:
        if encoding:
            options["encoding"] = encoding
        # The library knows only some formats of dates, and wraps a duration round at 24 hours.
        options["dates_as_pandas_datetime" if conventions.as_release_0_2 else "disable_datetime_conversion"] = True
        frame, about = getattr(pyreadstat, reader)(io.BytesIO(content), **options)
        if suffix == ".sas7bdat":
            about.variable_value_labels = _catalog_labels(path, about, encoding)
        return frame, about

    try:
        # Before Stata 14 a file declares no encoding.
        is_open = suffix == ".dta" and not _UNICODE_STATA.match(content) and not conventions.as_release_0_2
        stated = codecs.lookup(conventions.encoding).name if conventions.encoding and suffix != ".por" else None
        if (stated or is_open) and not conventions.by_cell and _is_utf8(*read("iso8859-1")):
            stated = "utf-8"
        frame, about = read(stated)
        flags = [] if conventions.by_cell else [name for name in frame if _has_one_value_and_gaps(frame[name])]
        unknown = {}
        if flags and reader in _READERS_OF_MISSING_CODES:
            with_codes, _ = read(stated, user_missing=True, usecols=flags)
            unknown = {name: (frame[name].isna() & with_codes[name].notna()).to_numpy() for name in flags}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise BadInput(
            f"This cannot be read as a {suffix} file. Save it again or, if its text is at fault, set the encoding.",
            f"({error})",
        ) from error

    weight_column = None
    if reader == "read_sav":
        weight_column = _weight_column(content, about)
    elif reader == "read_por":
        dictionary = _portable_dictionary(content)
        weight_column = _portable_weight_column(dictionary)
        # The library cannot tell this format's missing codes from its blanks, so all the gaps are taken as unknown.
        unknown = {name: frame[name].isna().to_numpy() for name in flags if _has_missing_codes(dictionary, name)}
    typed = {name: _typed(column, about, suffix, conventions.as_release_0_2) for name, column in frame.items()}
    declared = Declarations(
        labels={name: labels for name, (_, labels) in typed.items() if labels},
        unknown={name: rows for name, rows in unknown.items() if rows.any()},
        business_days=tuple(name for name in frame if is_business_day(about.original_variable_types[name] or "")),
        weight_column=weight_column,
    )
    return StoredTable([column for column, _ in typed.values()], declared)


def _has_one_value_and_gaps(column: Column) -> bool:
    return column.hasnans and column[column != ""].nunique() <= 1


def _typed(column: Column, about: Any, suffix: str, as_release_0_2: bool) -> tuple[Column, ValueLabels]:
    """A column as the numbers that were typed, or as dates or durations if its format says so, and its value labels."""
    name, (reader, times_of) = column.name, STATISTICAL[suffix]
    stored_as = about.readstat_variable_types[name]
    labels = _value_labels(about.variable_value_labels.get(name, {}), is_text=stored_as == "string")
    if stored_as == "float" and column.dtype.kind == "f":
        column = from_single(column.astype("float32"))
    if stored_as == "string" or as_release_0_2:
        return column, labels
    column, length = column.astype("float64"), about.variable_storage_width[name]
    if times_of is sas_times and 0 < length < 8:
        column = from_truncated(column, length, is_transport=reader == "read_xport")
    answered = column.mask(column.isin(list(map(float, labels.no_answers))))
    times = times_of(answered, about.original_variable_types[name] or "")
    return (column, labels) if times is None else (times, ValueLabels())


def _value_labels(labels: dict[Any, str], is_text: bool) -> ValueLabels:
    """Without blank labels, and without those of Stata's and SAS's lettered missing values."""
    own = {code: label.strip() for code, label in labels.items() if isinstance(code, str) == is_text}
    return ValueLabels({spell(code).strip(): label for code, label in own.items() if label and spell(code) != "nan"})


def _catalog_labels(path: Path, about: Any, encoding: str | None) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a file of their own."""
    import pyreadstat

    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    catalog = next(filter(Path.is_file, catalogs), None)
    if catalog is None:
        return {}
    labels = pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
    return {name: labels.get(format_name, {}) for name, format_name in about.variable_to_label.items()}


def _is_utf8(frame: Any, about: Any) -> bool:
    """Whether text that was read byte for byte is UTF-8. The library's own decoding drops a last byte that is not."""
    texts = [label for labels in about.variable_value_labels.values() for label in labels.values()]
    for name, column in frame.items():
        texts.append(name)
        if about.readstat_variable_types[name] == "string":
            texts += list(column.dropna().unique())
    try:
        " ".join([*texts, ""]).encode("iso8859-1").decode("utf-8")
    except UnicodeError:
        return False
    return True


def _one_member(content: bytes, wanted: str | None) -> bytes:
    """A SAS transport file with one of its tables. The library would read any further ones as rows of the first."""
    starts = [found.start() for found in _MEMBER.finditer(content) if found.start() % _RECORD == 0]
    if len(starts) < 2:
        return content
    members = {}
    for start, end in zip(starts, [*starts[1:], len(content)], strict=True):
        name_at, name_length = start + 2 * _RECORD + 8, 32 if b"MEMBV8" in content[start : start + _RECORD] else 8
        members[content[name_at : name_at + name_length].decode("iso8859-1").strip()] = slice(start, end)
    for name, place in members.items():
        if wanted and name_key(name) == name_key(wanted):
            return content[: starts[0]] + content[place]
    raise BadInput(f"The file holds several tables: {listing(members)}. Choose one with --set sheet=NAME.")


def _weight_column(content: bytes, about: Any) -> str | None:
    """The column of SPSS's WEIGHT BY. The header gives its place in a row, in units of 8 bytes and counting from 1."""
    is_little = int.from_bytes(content[_SPSS_LAYOUT], "little") in (2, 3)
    place = int.from_bytes(content[_SPSS_WEIGHT], "little" if is_little else "big")
    if not place:
        return None
    starts, start = {}, 1
    for name in about.column_names:
        if about.readstat_variable_types[name] != "string":
            starts[name] = start
        start += math.ceil(about.variable_storage_width[name] / 8)
    # The nearest, since text of over 255 bytes is stored with some padding.
    return min(starts, key=lambda name: abs(starts[name] - place), default=None)


def _portable_dictionary(content: bytes) -> str:
    """The text of an SPSS portable file from its first record on. Its lines of 80 characters may have been trimmed."""
    return b"".join(line.ljust(_RECORD) for line in content.splitlines())[_PORTABLE_START:].decode("iso8859-1")


def _portable_weight_column(dictionary: str) -> str | None:
    """The column of WEIGHT BY, which record 6 names, before the first record 7 describes a column.

    The date and the time come first. Each record then has its digit, and a number that a slash ends. In all but
    records 4 and 5, that number is the length of a text that follows.
    """
    position = 0

    def field(has_text: bool) -> str:
        nonlocal position
        slash = dictionary.index("/", position)
        position = slash + 1 + (int(dictionary[position:slash], _PORTABLE_BASE) if has_text else 0)
        return dictionary[slash + 1 : position]

    try:
        field(has_text=True)
        field(has_text=True)
        while dictionary[position] in "123456":
            record = dictionary[position]
            position += 1
            text = field(has_text=record not in "45")
            if record == "6":
                return text
    except (ValueError, IndexError) as error:
        raise BadInput("The header of this portable file cannot be read. Save it as .sav.") from error
    return None


def _has_missing_codes(dictionary: str, name: str) -> bool:
    """Whether the column's record, which ends with its name and six numbers, is followed by one of missing codes."""
    return re.search(rf"7\w+/\w+/{re.escape(name)}(\w+/){{6}}[89AB]", dictionary) is not None
