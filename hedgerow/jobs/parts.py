"""Tell whether a derived column picks out a few people, as `age+1e6*pulse*(chol==301)` does.

The column's own values would not show it, since a small multiple hides among the ages. So every *part* of the
expression is judged (`data/derived.py`), and so are the people on whom two of its conditions differ. The sites find
which sizes of a part are those of people who are hidden (`crowds.py`). The part picks people out if anyone at all lies
far beyond those sizes. For a condition, which is 1 or 0, that means that it holds for somebody who is not hidden.

A condition or a term that holds for nobody is stopped too. Otherwise the stop would answer `sick and chol==301`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.derived import Evaluation, Part
from hedgerow.data.packing import could_pack, weighing
from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.tables import DOMINANCE
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.crowds import are_few, are_spread
from hedgerow.jobs.inclusion import before_criteria, units_among
from hedgerow.storage.records import Booleans, Floats, Integers

MOST_CONDITIONS = 60  # in a run. The sites remember two subgroups for each, and judge them in pairs.
# The total of `sick*max(chol-400, 0)**2` over a dozen known cholesterols fits just one set of sick people.
FEWEST_WEIGHED = 30

_SIZES = 4.0 ** np.arange(-24, 24)  # the lower ends of the cells in which a part's sizes are counted
_CONDITIONS = ("test", "branch", "hinge")


@dataclass(frozen=True)
class _Trial:
    """One part, to be judged in some sets of rows.

    Attributes
    ----------
    sizes, places, sets
        Each row's size, its set or -1, and the number of sets.
    is_needed
        Whether the part is a term or a condition that the user wrote, which must hold for a crowd in the whole table.
    is_summed
        Whether the sets are those of exact totals, and not the whole table.
    """

    sizes: Floats
    places: Integers
    sets: int
    is_needed: bool
    is_summed: bool


@dataclass(frozen=True)
class Parts:
    """The parts of a run's derived columns. Every site has the same ones.

    Attributes
    ----------
    table
        The site's rows that meet the criteria, as the file was read.
    rows
        Which of them the run sums.
    exact
        The keys of the columns of which it has exact totals.
    """

    table: Table
    rows: Booleans
    exact: Collection[str]

    def divisions(self) -> list[Integers]:
        """Give, for each condition within the exact columns, whether each row meets it (1), fails it (0) or neither.

        A total of `pulse*(chol>300)` is one of a subgroup, and so is remembered as one. The totals of splines with
        chosen knots add up to such totals too.

        Raises
        ------
        BadInput
            If the conditions are too many.
        """
        if len(self._conditions(self._parts)) > MOST_CONDITIONS:
            raise BadInput(f"--derive has over {MOST_CONDITIONS} conditions. Leave some of its columns out.")
        summed = [key for key in self._parts if key in self.exact]
        values = [*(each.values for each in self._conditions(summed)), *(self._whole.filled(key) for key in summed)]
        for name, knots in self.table.settings.stated_knots.items():
            numbers = self._whole.floats(name) if name in self.table else None
            values += [] if numbers is None else [numbers > knot for knot in knots]
        return [np.nan_to_num(each[: len(self.table)], nan=-1).astype(np.int64) for each in values]

    def packed(self) -> list[str]:
        """Name the columns whose exact figures could hold people's values in their digits. No row is read."""
        settings = self.table.settings
        times = list(map(name_key, settings.target)) if settings.status_columns else []
        return could_pack(self.table.remarks.derived, self.exact, times)

    def weigh_few(self, site: Site, crowd: Crowd) -> bool:
        """Say whether a condition in an exactly summed measurement holds, or fails, for too few of the summed people.

        If there is such a condition, it takes up to four rounds.
        """
        conditions = self._conditions(weighing(self.table.remarks.derived, self.exact))

        def own_counts() -> Integers:
            sides = (each.values[: len(self.table)] == side for each in conditions for side in (0, 1))
            return np.array([units_among(self.table, self.rows & rows) for rows in sides])

        many = Crowd.of(crowd.apart, FEWEST_WEIGHED)
        return bool(conditions and are_few(site, many, own_counts, 2 * len(conditions)).any())

    def judge(self, site: Site, crowd: Crowd, subgroups: Sequence[tuple[Integers, int]]) -> tuple[bool, bool]:
        """Say whether some part picks out a few people or one site, and whether it picks anyone out of a site's table.

        It takes four rounds. `subgroups` has, for each `--by` column, every row's subgroup and their number.
        """
        trials, groups = site.cached("parts", lambda: list(self._trials(subgroups))), groups_of(self._whole)
        if not trials:
            return False, False
        cells = len(_SIZES) * sum(each.sets for each in trials)

        def own_counts() -> Integers:
            counts = []
            for each in trials:
                places = np.searchsorted(_SIZES, each.sizes, side="right") - 1
                codes = np.where((places >= 0) & (each.places >= 0), each.places * len(_SIZES) + places, -1)
                counts.append(count_units(codes, each.sets * len(_SIZES), groups))
            return np.concatenate(counts)

        def limits(crowds: Floats | Integers) -> list[Floats]:
            """The size from which one person would dominate these crowds, in each set of each trial."""
            squares = crowds.reshape(-1, len(_SIZES)) @ (2 * _SIZES) ** 2
            return np.split(np.sqrt(DOMINANCE * squares), np.cumsum([each.sets for each in trials])[:-1])

        def stands_out(each: _Trial, limit: Floats) -> bool:
            return bool((each.sizes > np.append(limit, np.inf)[each.places]).any())

        is_spread, is_held = site.together(
            lambda: are_spread(site, crowd, "sizes of derived parts", cells, own_counts),
            lambda: site.anywhere("derived parts that a crowd has", lambda: crowd.is_whole(own_counts())),
        )
        overall = limits(1 * (is_spread | is_held))
        needed = [(each, limit) for each, limit in zip(trials, overall, strict=True) if each.is_needed]
        if not all(each.is_summed or limit.all() for each, limit in needed):
            return True, False
        # The total of `pulse*(beds==500)` is one site's own.
        shared = [each for each, limit in needed if each.is_summed and each.sets == 1 and limit.all()]

        def own_flags() -> Booleans:
            own = own_counts()
            crowds = own * crowd.is_whole(own)
            at_home = zip(trials, limits(crowds), strict=True)
            in_own_table = any(each.is_summed and each.sets == 1 and stands_out(each, limit) for each, limit in at_home)
            # A crowd at just one other site hides nobody here, since that site could subtract it.
            hiding = limits(np.maximum(crowds, crowd.as_counts(is_spread)))
            return np.array([any(map(stands_out, trials, hiding)), in_own_table and not site.withheld])

        def holds() -> Integers:
            return np.array([True, *(each.sizes[each.places >= 0].any() for each in shared)], np.int64)

        (picks_out, in_own_table), sites = site.together(
            lambda: site.anywhere("whether a derived column picks anyone out", own_flags),
            lambda: site.sum(Release("sites that add to derived parts", "counts", exact="a count of sites"), holds),
        )
        return bool(picks_out or (site.count > 1 and (sites == 1).any())), bool(in_own_table)

    @cached_property
    def _whole(self) -> Table:
        return before_criteria(self.table)

    @cached_property
    def _parts(self) -> dict[str, dict[object, Part]]:
        parts: dict[str, dict[object, Part]] = {}
        evaluation = Evaluation(self._whole, parts)
        for key, derivation in self.table.remarks.derived.items():
            evaluation.of(key, derivation)
        return parts

    def _of(self, keys: Collection[str]) -> list[Part]:
        return list({name: part for key in keys for name, part in self._parts[key].items()}.values())

    def _conditions(self, keys: Collection[str]) -> list[Part]:
        return [each for each in self._of(keys) if each.role in _CONDITIONS]

    def _sizes(self, keys: Collection[str]) -> Iterator[tuple[Floats, bool]]:
        """Give each row's size in all that is judged of these columns, and whether that must hold for a crowd."""
        for part in self._of(keys):
            if part.role != "hinge":
                yield np.nan_to_num(np.abs(part.values)), part.role in ("term", "test")
            if part.role in ("test", "branch"):
                yield 1.0 * (part.values == 0), part.role == "test"
        for first, second in combinations(self._conditions(keys), 2):
            if first.sources & second.sources:
                yield 1.0 * (first.values + second.values == 1), False
                yield 1.0 * (first.values == second.values), False

    def _trials(self, subgroups: Sequence[tuple[Integers, int]]) -> Iterator[_Trial]:
        """All the parts are judged before the criteria. Those of exact totals are judged in each total's rows too."""
        whole, derived = self._whole, self.table.remarks.derived
        for sizes, is_needed in self._sizes(derived):
            yield _Trial(sizes, np.zeros(len(whole), np.int64), 1, is_needed, is_summed=False)
        left_out = 0, len(whole) - len(self.table)
        is_summed = np.pad(self.rows, left_out)
        sets = [(np.zeros(len(whole), np.int64), 1), *((np.pad(places, left_out), size) for places, size in subgroups)]
        for key in (key for key in derived if key in self.exact):
            is_filled = whole.filled(key)
            # The total of `pulse+0*chol` differs from that of `pulse` by those who lack a cholesterol.
            sizes_in_sum = [(1.0 * (whole.filled(source) & ~is_filled), False) for source in derived[key].sources]
            if derived[key].kind == "number":  # the small cells of a category are hidden as any other's are
                sizes_in_sum += [(sizes * is_filled, is_needed) for sizes, is_needed in self._sizes([key])]
            for (sizes, is_needed), (places, size) in product(sizes_in_sum, sets):
                yield _Trial(sizes, np.where(is_summed, places, -1), max(size, 1), is_needed, is_summed=True)
