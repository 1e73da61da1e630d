"""What the data check can find, at one site and in the network."""

from enum import StrEnum

from hedgerow.storage.records import record


class Kind(StrEnum):
    """The kinds of finding, in the order in which they are told. A record holds one as its text."""

    CRITERION_SPELLING = "criterion spelling"
    OTHER_ENDPOINT = "other endpoint"
    TWO_SPELLINGS = "two spellings"
    SENTINEL = "sentinel"
    REVERSED_EVENT = "reversed event"
    REPEATS_TIME = "repeats time"
    GIVEAWAY = "giveaway"
    MERGED_CLASSES = "merged classes"
    LACKS_CLASSES = "lacks classes"
    OWN_CLASSES = "own classes"
    SWAPPED = "swapped"
    HIGHER = "higher"
    LOWER = "lower"
    LOW_VALUES = "low values"
    HIGH_VALUES = "high values"
    CONSTANT = "constant"
    OWN_CATEGORIES = "own categories"
    LOW_CODES = "low codes"
    HIGH_CODES = "high codes"
    TWO_SCALES = "two scales"
    MISSING = "missing"


@record
class Oddity:
    """What one site finds in one of its columns.

    Attributes
    ----------
    kind, column
        The `Kind`, and the column's name.
    detail
        A few words to quote beside the site's name. It is empty if fewer rows than the floor stand behind the oddity,
        and the site is then counted but not named.
    values
        The cells that an option would have to name in order to mend it.
    is_fault
        Whether it looks like a fault of the file, and not like a difference between the sites' patients.
    changes
        The changes, each as OLD=NEW, that would mend it.
    is_local
        Whether the other sites may hold the `values` as real measurements, so that a rule must name this site.
    """

    kind: Kind
    column: str
    detail: str
    values: tuple[str, ...] = ()
    is_fault: bool = False
    changes: tuple[str, ...] = ()
    is_local: bool = False


@record
class Finding:
    """What the network finds in one column.

    Attributes
    ----------
    kind, column
        The `Kind`, and the column's name.
    stops
        Whether it would falsify the run's figures.
    sites
        How many sites have the oddity. It is 0 for a finding that rests on totals alone.
    shown
        The oddity of each of those sites that may show its own figures, by the site's name.
    target
        The target that the column gives away or repeats, if that is the finding.
    """

    kind: Kind
    column: str
    stops: bool
    sites: int
    shown: dict[str, Oddity]
    target: str = ""


@record
class SiteSummary:
    """What a site shows of itself. Nothing in it rests on fewer rows, or groups, than the site's floor.

    Attributes
    ----------
    name, found
        The site's name and its oddities.
    rows, labels
        Its rows, and its labels of each target. Only a job that trains a model gives these and the other counts.
    missing_cells
        The missing cells of its features, or None if too few rows have one.
    copies
        The rows that repeat an earlier one, or 0 if they are too few.
    """

    name: str
    found: tuple[Oddity, ...]
    rows: int = 0
    labels: tuple[int, ...] = ()
    missing_cells: int | None = None
    copies: int = 0

    @property
    def oddities(self) -> dict[str, dict[str, str]]:
        """For each kind that was found, a detail by column."""
        kinds = dict.fromkeys(oddity.kind for oddity in self.found)
        return {kind: {each.column: each.detail for each in self.found if each.kind == kind} for kind in kinds}
