"""What all sites agree about the table before training."""

from typing import ClassVar

from hedgerow.data.left_out import LeftOut
from hedgerow.storage.records import Floats, Integers, record

MOST_COLUMNS = 5000
MOST_LEVELS = 256
MOST_CLASSES = 500


@record(stored="Numeric")
class Numeric:
    """A column of numbers, described from noisy histograms. A column of dates gives one for each of its parts.

    Attributes
    ----------
    name
        Its name, followed by the part if that is a date's month, weekday or hour.
    centre, scale
        Estimates of the mean and the standard deviation, without the wild values.
    low, high
        The range of the values that are not wild, with a margin for the last few, which the noise hides.
    knots, ranks
        Up to 129 increasing quantiles, and the mid-rank of each, from 0 to 1.
    missing
        About how many cells are missing, or 0 if they are too few to have a flag.
    source, part
        For a date, the file's column and which part of it this is.
    """

    name: str
    centre: float
    scale: float
    low: float
    high: float
    knots: Floats
    ranks: Floats
    missing: int
    source: str = ""
    part: str = ""

    @property
    def column(self) -> str:
        """The column of the file that holds the values."""
        return self.source or self.name


@record(stored="Categorical")
class Categorical:
    """A column of categories.

    Attributes
    ----------
    name
        Its name.
    levels, counts
        The value keys that reach the floor, sorted, and about how many rows hold each.
    missing
        About how many cells are missing, or 0 if they are too few to have a flag.
    other
        About how many rows hold none of those, or 0 if they are few.
    """

    name: str
    levels: tuple[str, ...]
    counts: Integers
    missing: int
    other: int


@record(stored="Target")
class Target:
    """A target of classes.

    Attributes
    ----------
    name
        Its column's name.
    classes, counts
        The classes as the files spell them, and about how many rows hold each.
    positive
        The place of the class that is the event.
    has_unnamed
        Whether further classes were left out, so that a label which is none of these counts as missing.
    """

    name: str
    classes: tuple[str, ...]
    counts: Integers
    positive: int
    has_unnamed: bool = False
    kind: ClassVar[str] = "classes"

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the file that the label is read from."""
        return (self.name,)

    @property
    def labelled(self) -> int:
        """The rows that have this label."""
        return int(self.counts.sum())


@record(stored="Schema")
class Schema:
    """What all sites agreed about the table. Columns are sorted by name, and all counts are network-wide.

    Attributes
    ----------
    numeric
        The columns of numbers, each with its `name`, `centre`, `scale` and range, `low` to `high`.
    categorical
        The columns of categories, each with its `name`, `levels` and their `counts`.
    targets
        The targets, each with its `name`, `classes` and their `counts`. Another kind of outcome has its own records.
    rows
        The number of rows, with or without a label.
    left_out
        Why each column that no model reads was left out, by its name. `str` gives each cause as a sentence.
    floor
        The run's `min-category-count`.
    most_features
        The most features that a method may use, if a site caps them.
    units
        The unit of each column of numbers that was written with one. None in a model of release 0.1.0, which had none.

    Examples
    --------
    >>> import numpy as np
    >>> ward = Categorical("ward", ("east", "north"), np.array([6, 4]), missing=0, other=0)
    >>> schema = Schema((), (ward,), (Target("cured", ("no", "yes"), np.array([3, 5]), positive=1),), 10, {})
    >>> schema.columns, schema.labels
    (['ward'], 8)
    """

    numeric: tuple[Numeric, ...]
    categorical: tuple[Categorical, ...]
    targets: tuple[Target, ...]
    rows: int
    left_out: dict[str, LeftOut]
    floor: int = 1
    most_features: int | None = None
    units: dict[str, str] | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a file needs for prediction."""
        return list(dict.fromkeys([*(c.column for c in self.numeric), *(c.name for c in self.categorical)]))

    @property
    def labels(self) -> int:
        """The labels of the most labelled target."""
        return max(target.labelled for target in self.targets) if self.targets else 0

    @property
    def has_many_unlabelled(self) -> bool:
        """Whether the rows without a label are enough to learn from: at least half as many as those with one."""
        return 2 * (self.rows - self.labels) >= self.labels
