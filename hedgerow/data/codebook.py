"""The codebook: all that a differentially private run knows of the columns without looking at a row."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from hedgerow.data.cells import MISSING_MARKERS, name_key, value_key
from hedgerow.data.schema import MOST_CLASSES, MOST_COLUMNS, MOST_LEVELS
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.settings import Settings
from hedgerow.settings.common import Keys

EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - EPOCH).days, (date.max - EPOCH).days
LARGEST = 1e18  # an end of a range, so that sums of squares cannot overflow
MOST_BYTES = 2_000_000  # the codebook travels with the settings, and a larger file is probably a table
_KEYS = "the keys of each [columns.NAME] and [targets.NAME] are type, range, unit, categories and classes"
Level = Annotated[str, BeforeValidator(lambda value: str(value).strip() if isinstance(value, str | int) else value)]


class Entry(Keys):
    """One column. A range of dates is kept in days from 1970. A target's `classes` are its categories."""

    type: Literal["number", "date", "category"]
    range: tuple[float, float] | None = None
    unit: str = ""
    categories: tuple[Level, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {"categories" if key.lower() == "classes" else key.lower(): value for key, value in given.items()}
        ends = given.get("range")
        dated = isinstance(ends, list) and bool(ends) and all(isinstance(end, date) for end in ends)
        if dated:
            given["range"] = [end.toordinal() - EPOCH.toordinal() for end in given["range"]]
        usual = "date" if dated else "number"
        if "categories" in given:
            usual = "category"
        return given | {"type": str(given.get("type", usual)).lower()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.type == "category") != bool(self.categories) or (self.categories and (self.range or self.unit)):
            raise ValueError("a category needs `categories` and takes no range or unit, and no other type takes them")
        if self.type == "date" and not (self.range and all(_FIRST_DAY <= end <= _LAST_DAY for end in self.range)):
            raise ValueError("a date needs a range, as in range = [2020-01-01, 2024-12-31]")
        if self.range and not -LARGEST <= self.range[0] < self.range[1] <= LARGEST:
            raise ValueError(f"a range is the least value and then a greater one, each within {LARGEST:g} of zero")
        if self.range and self.range[1] - self.range[0] < 1e-9 * max(*map(abs, self.range), 1e-9):
            raise ValueError("its range is too narrow for the size of its values")
        twice = _repeated(self.keys)
        if twice:
            raise ValueError(f"{twice[0]!r} is listed twice, letter case and spelling of numbers aside")
        blank = [level for level in self.categories if level.lower() in MISSING_MARKERS]
        if blank:
            raise ValueError(f"{blank[0]!r} means a missing cell. Give it another name, here and with --recode")
        return self

    @property
    def keys(self) -> tuple[str, ...]:
        """The categories in the form in which cells compare."""
        return tuple(map(value_key, self.categories))


class Codebook(Keys):
    """The columns that a model may read, and those that it may predict, by name."""

    columns: dict[str, Entry] = Field(default_factory=dict)
    targets: dict[str, Entry] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.columns, *self.targets]
        if not 0 < len(names) <= MOST_COLUMNS:
            raise ValueError(f"it must list from 1 to {MOST_COLUMNS:,} columns, each as [columns.NAME]")
        twice = _repeated(map(name_key, names))
        if twice:
            raise ValueError(f"the column {twice[0]!r} is listed twice, letter case and spaces aside")
        for entries, most in ((self.columns, MOST_LEVELS), (self.targets, MOST_CLASSES)):
            long = [name for name, entry in entries.items() if len(entry.categories) > most]
            if long:
                raise ValueError(f"{long[0]!r} has over {most} categories, the limit")
        return self

    def entry(self, name: str, role: str) -> Entry:
        """Find the column of this name, in any letter case. If there is none, the refusal says its `role`."""
        entries = self.columns | self.targets
        for spelled, entry in entries.items():
            if name_key(spelled) == name_key(name):
                return entry
        raise BadInput(f"The codebook has no column {name!r}, {role}.{suggestion(name, entries)}")

    def features(self, settings: Settings, with_targets: bool = False) -> dict[str, Entry]:
        """Give the columns that a run reads and that have no other role in it, in the codebook's order."""
        for name in settings.use:
            self.entry(name, "which --use names")
        others = [*settings.target, *settings.ignore, settings.group or "", settings.site_column or ""]
        used, taken = set(map(name_key, settings.use)), set(map(name_key, others))
        listed = self.columns | self.targets if with_targets or used else self.columns
        if used:
            listed = {name: entry for name, entry in listed.items() if name_key(name) in used}
        return {name: entry for name, entry in listed.items() if name_key(name) not in taken}

    def target(self, settings: Settings) -> Entry:
        """Give the entry of a run's one target as its outcome needs it, and refuse one that cannot be so."""
        name = settings.target[0]
        entry = self.entry(name, "which --target names")
        if settings.outcome == "classes":
            if len(entry.categories) < 2:
                way_out = "Add --outcome number, or list" if entry.type == "number" else "List"
                raise BadInput(f"The codebook gives {name!r} fewer than two classes. {way_out} its `classes` there.")
            if settings.positive is not None and (
                len(entry.keys) > 2 or value_key(settings.positive) not in entry.keys
            ):
                raise BadInput(f"--positive must be one of two classes, and {name!r} has {listing(entry.categories)}.")
            return entry
        try:
            values = list(map(float, entry.keys))
            return entry if entry.type == "number" else Entry(type="number", range=(min(values), max(values)))
        except ValueError:
            raise BadInput(f"The codebook's {name!r} is no number. Give it a range, or leave out --outcome.") from None


def is_inline(setting: str) -> bool:
    """Whether the key `codebook` holds the codebook itself, as JSON, and not a path."""
    return setting.startswith("{")


def inlined(config: Mapping[str, Any]) -> dict[str, Any]:
    """Put a codebook's content in place of its path in a run config, so that it reaches the sites."""
    given = config.get("codebook")
    if given in (None, ""):
        return dict(config)
    codebook = _checked(given, "The codebook") if isinstance(given, dict) else read_codebook(str(given))
    return {**config, "codebook": codebook.model_dump_json(exclude_defaults=True)}


def read_codebook(setting: str | None) -> Codebook:
    """Read the codebook that the key `codebook` holds or names, and refuse one that is unreadable or faulty."""
    assert setting is not None
    if is_inline(setting):
        return _from_json(setting)
    try:
        with Path(setting).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise BadInput(f"The codebook {setting} has over {MOST_BYTES:,} bytes, the limit. Is it a table?")
        given = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"The codebook {setting} cannot be read: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise BadInput(
            f"The codebook {setting} is not TOML in UTF-8: {error}. `hedgerow codebook` drafts one."
        ) from None
    return _checked(given, f"The codebook {setting}")


def _repeated(keys: Iterable[str]) -> list[str]:
    return [key for key, times in Counter(keys).items() if times > 1]


@lru_cache(maxsize=4)
def _from_json(text: str) -> Codebook:
    return _checked(text, "The codebook")


def _checked(given: str | dict[str, Any], subject: str) -> Codebook:
    try:
        return Codebook.model_validate_json(given) if isinstance(given, str) else Codebook.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = f", at {'.'.join(map(str, first['loc']))!r}" if first["loc"] else ""
        reason = _KEYS if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise BadInput(f"{subject}{place}: {reason}.") from None
