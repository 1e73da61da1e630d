"""Stop a run that, set beside earlier ones, would single out a few people.

Each deployed site remembers how its runs read its rows (`node/memory.py`). Before a run's first statistic:

1. Each site notes how this run reads its rows, and the sites tell each other which runs they remember.
2. The run is stopped if its own options pick out a few people (`marks.py`), or if a derived column does (`parts.py`),
   or if a subgroup's curve would be a few people's follow-up.
3. It is stopped if its totals and the earlier runs' can be combined to leave a few people (`between_runs.py`).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from hedgerow.data.cells import MOST_CODES, name_key
from hedgerow.data.criteria import criteria_of
from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd, Patterns, Relations, RowSet, relations_of
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.readings import Reading, hashes_of
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.between_runs import Search
from hedgerow.jobs.contributors import Contribution
from hedgerow.jobs.crowds import are_few
from hedgerow.jobs.inclusion import units_among
from hedgerow.jobs.marks import Marks, columns_with_tiny_subgroups
from hedgerow.jobs.parts import FEWEST_WEIGHED, Parts
from hedgerow.jobs.row_layout import shows_frequencies
from hedgerow.jobs.subgroups import by_columns
from hedgerow.storage.records import Booleans, Integers, record

MOST_SETS = 400  # of rows, in one comparison. A site's message grows with the square of their number.
PEOPLE_PER_COLUMN = 2  # between two regressions. With one for each term, a fit to them alone would pass through each.

_MOST_SUBGROUPS = 200  # of one column
_BUCKETS = 8191  # of the hashed tables in which the sites count the people with each value
_APPROVAL = (
    "Or ask every site to approve this risk, which `hedgerow site pending` shows there, and then start the run again."
)
_WAY_OUT = f"Read the same rows in the same way as before, or let the runs differ by more people. {_APPROVAL}"


@record
class RememberedRun:
    """What the sites tell each other of a run that they remember. None of it is made from one site's rows.

    Attributes
    ----------
    key, name, at
        What the sites know it by, what people call it, and when it began, in seconds.
    needs
        Its sites that have not consented to totals without them.
    subgroups
        How many large subgroups each of its `--by` columns has.
    has_own_tables, kind
        Whether it shows exact figures of each site's own, and of what kind. A site's own estimates can be subtracted
        only from those of the same columns.
    question
        A digest of what it asks about the people whom its options may pick out, if it has such options.
    levels
        How many of its criteria set levels apart. Another run that counts that column has totals of those rows too.
    choice
        A digest of the options by which it chooses and reads its rows.
    regressors, imputes
        How many columns it reads if it is a regression with estimates, or else 0, and whether it imputes them.
    has_passed, has_sent
        Whether it was let pass, and whether it has since sent exact totals of the values in its columns.
    """

    key: str
    name: str
    at: float
    needs: tuple[str, ...]
    subgroups: tuple[int, ...]
    has_own_tables: bool
    kind: str
    question: str
    levels: int
    choice: str
    regressors: int
    imputes: bool
    has_passed: bool = False
    has_sent: bool = False


@record
class Recollection:
    """What one site says when a run begins.

    Attributes
    ----------
    this, others
        The run, and the others that it must be compared with.
    void
        The keys of runs that ended before it had let them pass. They have no totals, whatever other sites recall.
    repeats
        The keys of the runs that had the same settings and sites, and read the same file.
    accepts
        Whether the site's people have approved the risk, or its policy does.
    waits
        Whether this run has been stopped before without being approved, or too many others await an answer.
    is_full
        Whether its memory has outgrown its room on the disk.
    """

    this: RememberedRun
    others: tuple[RememberedRun, ...]
    void: tuple[str, ...]
    repeats: tuple[str, ...]
    accepts: bool
    waits: bool
    is_full: bool


class Memory(Protocol):
    """A deployed site's memory, as one run uses it.

    Attributes
    ----------
    accepts_any_risk
        Whether the site's policy has `allow-singling-out`.
    is_exact
        Whether the run has exact totals of its columns. Only then are its subgroups remembered.
    """

    accepts_any_risk: bool
    is_exact: bool

    def note(
        self,
        table: Table,
        rows: Booleans,
        columns: Sequence[str],
        divisions: list[Integers],
        subgroups: tuple[int, ...],
        levels: list[int],
        needs: tuple[str, ...],
        question: str,
    ) -> None:
        """Note how the run reads the table, with each row's place among so many `subgroups` of each `--by` column.

        `levels` are the places of the criteria that set levels apart.
        """

    def recall(self) -> Recollection:
        """Say what the site remembers."""

    def readings(
        self, keys: Sequence[str], table: Table, columns: Sequence[str]
    ) -> tuple[list[Reading], Integers, Integers]:
        """Give these runs' readings of these columns, each row's person, and the places of the file's rows."""

    def forget(self, keys: Sequence[str]) -> None:
        """Forget these runs, for good."""

    def let_pass(self, adds: bool, has_own_tables: bool) -> None:
        """Note that the run goes on. One that `adds` nothing to what earlier ones read need not be remembered."""

    def stop(self, risk: str) -> None:
        """Forget the run, and put this risk to the site's people. An empty one has been put to them before."""

    def note_exact_totals(self) -> None:
        """Note that exact totals of the run's values are about to leave."""


def compare_with_earlier(
    site: Site,
    memory: Memory,
    contributions: Mapping[str, Contribution],
    table: Table,
    rows: Booleans,
    columns: Sequence[str],
    parts: Parts,
    follow_ups: Sequence[str] = (),
    halves: Sequence[Integers] = (),
) -> bool:
    """Remember how this run reads the site's rows, and stop it if it would single people out beside earlier runs.

    It takes one round if the run is the first or repeats another, and usually four otherwise. `--by` or a limit in
    `--where` adds one, and options that may pick people out add three or four, as `--derive` does. Sites whose policies
    all accept the risk only remember the run, which takes none.

    Parameters
    ----------
    site, memory
        This site, and its memory.
    contributions
        What each site asks of the run.
    table, rows, columns
        The site's table as the job reads it, which of its rows the job sums, and the columns that it sums.
    parts
        Those of its derived columns.
    follow_ups
        The times whose events the job counts exactly in each subgroup.
    halves
        Further divisions of the rows in two, by which the job has totals.

    Returns
    -------
    bool
        Whether the sites must keep their own tables back, since one site's would single people out.

    Raises
    ------
    BadInput
        If the run would single people out, and some site has not approved that.
    """
    crowd = Crowd.of(table.settings.min_category_count, *(each.floor for each in contributions.values()))
    is_compared = not (memory.accepts_any_risk and all(each.accepts_any_risk for each in contributions.values()))
    marks = Marks.of(table, list(columns), memory.is_exact)
    by = by_columns(table) if is_compared and memory.is_exact else []
    large, levels = site.together(
        lambda: site.once(_large_values, site, table, by, crowd, lambda _: rows) if by else [],
        lambda: site.once(_criteria_of_levels, site, table, is_compared),
    )

    crowded = [name for name, own in zip(by, large, strict=True) if len(own) > _MOST_SUBGROUPS]
    if crowded:  # Comparing them would take gigabytes.
        raise BadInput(
            f"--by {listing(crowded)} has too many values to make subgroups. Join them with --recode, or choose the "
            "rows of each with --where."
        )

    def subgroups() -> list[tuple[Integers, int]]:
        return [(_places_among(own, _buckets(table, name)), len(own)) for name, own in zip(by, large, strict=True)]

    def note() -> None:
        divided = [*subgroups(), *((places, 2) for places in ([*parts.divisions(), *halves] if is_compared else ()))]
        divisions, sizes = [places for places, _ in divided], tuple(size for _, size in divided)
        needs = tuple(name for name, each in contributions.items() if not each.may_be_left_out)
        memory.note(table, rows, columns, divisions, sizes, levels, needs, marks.question)

    site.once(note)
    if not is_compared:
        memory.let_pass(adds=True, has_own_tables=True)
        return False

    said = _recollections(site, memory)
    comparison = _Comparison(site, memory, crowd, said, table, rows, columns)
    repeated = [run for run in comparison.runs if all(run.key in each.repeats for each in said.values())]
    is_new_question = marks.question not in {"", *(run.question for run in comparison.runs if run.has_passed)}
    has_own_risks = table.settings.derive or table.settings.frequency_weight or (by and follow_ups)
    if repeated:
        adds, withholds = False, not repeated[0].has_own_tables
    elif len(comparison.runs) == 1 and not (is_new_question or has_own_risks):
        adds, withholds = True, False
    elif all(each.accepts for each in said.values()):
        adds, withholds = True, len(comparison.with_own_tables) > 1
        if comparison.is_full:
            site.once(memory.forget, comparison.older_half)
    elif any(each.waits for each in said.values()):
        memory.stop("")
        raise BadInput(
            "A site has yet to approve the risk for which this run was stopped before, or to answer those of several "
            f"other runs. {_WAY_OUT}"
        )
    else:
        comparison.judge_room()
        if table.settings.frequency_weight:
            comparison.judge_frequencies()
        if is_new_question:
            comparison.judge_marks(marks)
        is_in_own_table = bool(table.settings.derive) and comparison.judge_parts(parts, subgroups())
        if by and follow_ups:
            comparison.judge_curves(dict(zip(by, subgroups(), strict=True)), follow_ups)
        adds, withholds = comparison.judge() if len(comparison.runs) > 1 else (True, False)
        withholds |= is_in_own_table
    memory.let_pass(adds, has_own_tables=not withholds)
    return withholds and said[site.name].this.has_own_tables


def stop_unless_approved(
    site: Site, memory: Memory, tag: str, own: Callable[[], Booleans], describe: Callable[[Booleans], tuple[str, str]]
) -> None:
    """Stop a run that has passed `compare_with_earlier`, for a risk that only its job can see. It takes one round.

    Parameters
    ----------
    site, memory
        This site, and its memory.
    tag, own
        A few words for the ledger, and a function that flags the risks which this site sees.
    describe
        Words the risks that any site has flagged, as their cause and a way out.

    Raises
    ------
    BadInput
        If any site flags a risk, unless all have approved it or this run repeats one that was completed.
    """

    def objects() -> Booleans:
        said = memory.recall()
        return np.array([not (said.accepts or said.repeats)])

    def stop(risk: str) -> None:
        memory.stop("" if memory.recall().waits else risk)

    risks, (is_objected,) = site.together(
        lambda: site.anywhere(tag, own), lambda: site.anywhere("risks that are not approved", objects)
    )
    if risks.any() and is_objected:
        risk, way_out = describe(risks)
        site.once(stop, risk)
        site.gather(Release("that it has stopped the run", "status"), True)
        raise BadInput(f"{risk} {way_out} {_APPROVAL}")


def _recollections(site: Site, memory: Memory) -> dict[str, Recollection]:
    """Gather what the sites remember. Each has noted this run first, so of two runs at once one sees the other."""
    for _ in range(2):  # two runs at once may have reached the sites in different orders
        gathered = site.gather(Release("the runs that it remembers", "status"), memory.recall)
        said = {name: each for name, each in gathered.items() if each is not None}
        keys = [{run.key for run in each.others if not run.has_passed} for each in said.values()]
        if all(own == keys[0] for own in keys):
            break
    return said


def _large_values(
    site: Site, table: Table, columns: Sequence[str], crowd: Crowd, rows: Callable[[str], Booleans]
) -> list[Integers]:
    """Give the buckets of each column's values that many people hold, among its `rows`. It takes one exchange."""
    release = Release("subgroups to remember", "counts", per_row=1)
    noise = site.noise(release)

    def own_counts() -> Integers:
        codes = (np.where(rows(name), _buckets(table, name), -1) for name in columns)
        return crowd.vouch(np.array([count_units(own, _BUCKETS, groups_of(table)) for own in codes]), noise)

    return [np.flatnonzero(crowd.is_reached(counts, noise)) for counts in site.sum(release, own_counts)]


def _has_levels(table: Table, name: str, most: int = MOST_CODES) -> bool:
    return bool(np.count_nonzero(np.unique(hashes_of(table.whole()[name]))) <= most)


def _criteria_of_levels(site: Site, table: Table, is_compared: bool) -> list[int]:
    """Give the places of the criteria that name a value or, as `stage>2` does, set a limit among a few levels."""
    criteria = criteria_of(table)
    is_level = np.array([each.is_equality for each in criteria], bool)

    def are_measurements() -> Booleans:
        return np.array([not _has_levels(table, each.column) for each in criteria])

    if is_compared and not is_level.all():
        is_level |= ~site.anywhere("limits on measurements", are_measurements)
    return [int(place) for place in np.flatnonzero(is_level)]


def _few(crowd: Crowd) -> str:
    return f"which means fewer than {crowd.least} in all or fewer than {crowd.apart} outside one site"


def _buckets(table: Table, name: str) -> Integers:
    return np.asarray(hashes_of(table[name]) % _BUCKETS, np.int64)


def _places_among(large: Integers, buckets: Integers) -> Integers:
    return np.where(np.isin(buckets, large), np.searchsorted(large, buckets), -1)


@dataclass
class _Comparison:
    """Steps 2 and 3, at one site. `said` is every site's recollection, and `rows` are those that the run sums."""

    site: Site
    memory: Memory
    crowd: Crowd
    said: dict[str, Recollection]
    table: Table
    rows: Booleans
    columns: Sequence[str]

    @cached_property
    def runs(self) -> list[RememberedRun]:
        """The runs to compare: those that have passed, then any that begin just now, then this one.

        Of the first, those that chose their rows as this one does come first, and then the latest. So a run that reads
        what an approved one did is expressed by that one, and is no new risk.
        """
        this = self.said[self.site.name].this
        known: dict[str, RememberedRun] = {}
        for run in (run for each in self.said.values() for run in each.others):
            if run.has_passed > known.setdefault(run.key, run).has_passed:
                known[run.key] = run
        void = {key for each in self.said.values() for key in each.void}
        passed = [run for run in known.values() if run.has_passed and run.key not in void]
        passed.sort(key=lambda run: (bool(self._absent(run)), run.choice != this.choice, -run.at))
        beginning = [run for run in known.values() if not run.has_passed and not self._absent(run)]
        return [*passed, *beginning, this]

    @property
    def with_own_tables(self) -> list[int]:
        """The places of the runs that show each site's own figures, of the same kind as this one."""
        return [place for place, run in enumerate(self.runs) if run.has_own_tables and run.kind == self.runs[-1].kind]

    @cached_property
    def sets(self) -> list[RowSet]:
        """The sets of rows that the runs have totals of."""
        sets = []
        for place, run in enumerate(self.runs):
            sets.append(RowSet(place))
            for division, size in enumerate(run.subgroups):
                sets += [RowSet(place, division, subgroup) for subgroup in range(size)]
        # A level may have only a count. So it comes after the runs and subgroups, which express a set if they can.
        for place, run in enumerate(self.runs):
            sets += [RowSet(place, len(run.subgroups) + each, 0) for each in range(len(self._levels[place]))]
        return sorted(sets, key=lambda each: not self.runs[each.run].has_passed)

    @cached_property
    def _levels(self) -> list[list[tuple[int, int]]]:
        """For each run, the levels that it may have counted: the place of the run that names each, and its place there.

        The earlier runs are divided by this one's levels, and this one by theirs.
        """
        *earlier, this = ([(place, level) for level in range(run.levels)] for place, run in enumerate(self.runs))
        return [*[this] * len(earlier), [level for own in earlier for level in own]]

    @property
    def is_full(self) -> bool:
        """Whether the earlier runs are too many to compare this one with, or to keep."""
        return len(self.runs) > 1 and (len(self.sets) > MOST_SETS or any(each.is_full for each in self.said.values()))

    @property
    def older_half(self) -> list[str]:
        """The keys of the oldest runs, which have at least half of the earlier runs' sets."""
        passed = sorted((run for run in self.runs if run.has_passed), key=lambda run: run.at)
        sizes = np.array([1 + sum(run.subgroups) + run.levels for run in passed])
        return [run.key for run, before in zip(passed, sizes.cumsum() - sizes, strict=True) if 2 * before < sizes.sum()]

    def judge_room(self) -> None:
        """Stop the run if it cannot be compared with every earlier one. No run is forgotten unless that is approved."""
        if self.is_full:
            risk = (
                "The sites remember too many runs to compare this one with. If it goes on, they forget the older half "
                "of them, and cannot tell who is singled out beside those."
            )
            raise self._stop_for(risk, _APPROVAL.replace("Or ask", "Ask"))

    def judge(self) -> tuple[bool, bool]:
        """Say whether the run adds to what earlier ones read, and whether own tables are withheld. Or stop it."""
        site, patterns = self.site, cache(self._patterns)
        search = Search(site, self.crowd, self.sets, self._passed(self.runs), patterns, counts_rows=True)
        found, (withholds,), solves_few = site.together(
            search.run,
            lambda: site.anywhere("whether a site's own figures single anyone out", self._own_tables_single_out),
            lambda: site.once(self._regressions_solve_few),
        )
        involved = self._involved(found.relations)
        absent = sorted({name for run in involved for name in self._absent(run)})
        if absent:
            raise self._stop(involved, f"would give away the sums of site {listing(absent)}, which is left out")
        if found.singles_out:
            raise self._stop(involved, f"would single out a few people, {_few(self.crowd)}")
        if solves_few:
            raise self._stop(
                [run for run in self.runs[:-1] if run.regressors],
                "would single out a few people. The regressions differ, in their rows or their imputed cells, by so "
                "few that a level's or a person's outcome could be solved for",
            )
        # Runs with own tables, or with criteria, are compared in ways that the runs which give them may not be.
        this = self.runs[-1]
        stands_apart = (this.has_own_tables and not withholds) or bool(self.table.settings.where or this.regressors)
        is_given = all(run.has_sent for run in involved) and not any(each.adds for each in found.relations)
        return stands_apart or not is_given, bool(withholds)

    def _regressions_solve_few(self) -> bool:
        """Say whether two regressions differ by people whose outcomes a fit to just those people would give.

        Their exact products can be subtracted, which leaves a regression of the people between them. So these must
        outnumber its terms, and make up a crowd in each level that they have. Two imputations differ by the people
        whose cells are imputed.
        """
        site, table, this = self.site, self.table, self.runs[-1]
        places = [place for place, run in enumerate(self.runs) if run.regressors]
        runs = [self.runs[place] for place in places]
        if not this.regressors or len(runs) < 2:
            return False
        shared = min(this.regressors, max(run.regressors for run in runs[:-1]))
        many = Crowd.of(self.crowd.apart, PEOPLE_PER_COLUMN * shared)
        labels = [name for name in self.columns if name in map(name_key, table.settings.label_columns)]
        names = [name for name in self.columns if name in table and name not in labels]
        sets = []
        for place, run in enumerate(runs):  # The last division of a run that imputes sets its complete rows apart.
            sets += [RowSet(place), *[RowSet(place, len(run.subgroups) - 1, 1)] * (run.imputes and bool(run.subgroups))]

        def patterns(crowd: Crowd, name: str = "", level: int = 0) -> list[Patterns]:
            """Give those of the rows and of their weighted labels: all, or with one level in the runs that read it."""
            readings, people, file_rows = self._read
            is_in = np.ones(len(people), bool)
            if name:
                is_in = np.isin(np.arange(len(people)), file_rows[_buckets(table.whole(), name) == level])
            own = (readings[place] for place in places)
            parts = [replace(each, rows=each.rows & is_in & (not name or name in each.columns)) for each in own]
            of_rows, _, of_labels, _ = crowd.patterns(parts, sets, people, labels[:1])
            return [of_rows, of_labels]

        def search(crowd: Crowd, found: Callable[[], list[Patterns]]) -> bool:
            return Search(site, crowd, sets, self._passed(runs), cache(found)).run().singles_out

        def among_levels() -> bool:
            def rows(name: str) -> Booleans:
                has_terms = table[name].dtype.kind == "O" or _has_levels(table, name, most=2)  # one for each level
                return self.rows & table.filled(name) & has_terms

            large = site.once(_large_values, site, table, names, self.crowd, rows) if names else []
            levels = [(name, level) for name, own in zip(names, large, strict=True) for level in own]
            return bool(levels) and search(
                self.crowd, lambda: [own for each in levels for own in patterns(self.crowd, *each)]
            )

        def imputed() -> Integers:
            return np.array([units_among(table, self.rows & ~table.filled(name)) for name in names], np.int64)

        imputes_again = this.imputes and any(run.imputes for run in runs[:-1])
        found = site.together(
            lambda: search(many, lambda: patterns(many)),
            among_levels,
            lambda: imputes_again and are_few(site, many, imputed, len(names)).any(),
        )
        return any(found)

    def judge_frequencies(self) -> None:
        """Stop the run unless every site's file shows that the weights count people. Ages are whole numbers too."""
        if self.site.anywhere("doubtful frequencies", lambda: np.array([not shows_frequencies(self.table)]))[0]:
            risk = (
                f"Not every site's file shows that --weight {self.table.settings.weight!r} counts people. If it does "
                "not, one person would pass for many, and neither the floor nor the noise would hide them."
            )
            way_out = "Have the sites name that column `frequency`, or leave out --set weights=frequency."
            raise self._stop_for(risk, f"{way_out} {_APPROVAL}")

    def judge_marks(self, marks: Marks) -> None:
        """Stop the run if its own options pick out a few people."""
        options = self.site.once(marks.options_with_few, self.site, self.crowd)
        if options:
            risk = (
                f"The option {listing(options, 4)} picks out a few people or nobody, {_few(self.crowd)}, and the run "
                "could tell something about them."
            )
            remedy = "put the rule in their own site.toml"
            if all(option.startswith("--where") for option in options):  # which a site.toml cannot hold
                remedy = "take those rows out of their files"
            way_out = f"Check its spelling, leave it out, or have the sites {remedy}."
            raise self._stop_for(risk, f"{way_out} {_APPROVAL}")

    def judge_parts(self, parts: Parts, subgroups: list[tuple[Integers, int]]) -> bool:
        """Stop the run if a derived column picks out a few people. Say whether it does so in a site's own table."""
        packed = parts.packed()
        if packed:
            risk = (
                f"--derive {listing(packed)} could carry people's values in the digits of an exact figure: by exp, "
                "expit or a high power, or as a follow-up time that is more than an end less a start."
            )
            raise self._stop_for(risk, f"Simplify it, or use its bands from cut. {_APPROVAL}")
        names = listing(each.name for each in self.table.remarks.derived.values())
        picks_out, is_in_own_table = self.site.once(parts.judge, self.site, self.crowd, subgroups)
        if picks_out:
            risk = (
                f"--derive {names} picks out a few people or nobody, {_few(self.crowd)}, or else one site: by a "
                "comparison or a limit, by a term that is far larger for them than for others, or by missing cells."
            )
            way_out = "Check the spelling of its values, move its limits, or leave it out."
            raise self._stop_for(risk, f"{way_out} {_APPROVAL}")
        if self.site.once(parts.weigh_few, self.site, self.crowd):
            risk = (
                f"--derive {names} has a limit or a condition that sets the measurements of fewer than "
                f"{FEWEST_WEIGHED} people apart, in all or outside one site. An exact total of so few could be solved "
                "for each of them."
            )
            raise self._stop_for(risk, f"Move its limits, or use bands from cut. {_APPROVAL}")
        return is_in_own_table

    def judge_curves(self, subgroups: Mapping[str, tuple[Integers, int]], follow_ups: Sequence[str]) -> None:
        """Stop the run if a few people make a subgroup. Everyone's counts less the others' would give their times.

        `describe` asks again once the values are named. But it is remembered by then, so a mended run would be stopped.
        """
        columns = self.site.once(columns_with_tiny_subgroups, self.site, self.crowd, self.table, subgroups, follow_ups)
        if columns:
            risk = (
                f"A few people, {_few(self.crowd)}, have a rare value of --by {listing(columns, 4)} "
                "or lack one, and the sites could read their follow-up from the curves' counts."
            )
            way_out = "Join rare values to others with --recode, or leave those rows out with --where."
            raise self._stop_for(risk, f"{way_out} {_APPROVAL}")

    @cached_property
    def _read(self) -> tuple[list[Reading], Integers, Integers]:
        return self.memory.readings([run.key for run in self.runs], self.table, self.columns)

    @staticmethod
    def _passed(runs: Sequence[RememberedRun]) -> int:
        return sum(run.has_passed for run in runs)

    def _patterns(self) -> list[Patterns]:
        readings, people, _ = self._read
        divided = [
            replace(own, divisions=(*own.divisions, *(own.within(readings[place], level) for place, level in levels)))
            for own, levels in zip(readings, self._levels, strict=True)
        ]
        return self.crowd.patterns(divided, self.sets, people, self.columns)

    def _own_tables_single_out(self) -> Booleans:
        """A site's own tables can be subtracted without the other sites' people to hide its few."""
        places = self.with_own_tables
        if len(places) < 2 or not self.runs[-1].has_own_tables:
            return np.array([False])
        readings, people, _ = self._read
        sets, first_new = list(map(RowSet, range(len(places)))), self._passed([self.runs[place] for place in places])
        whole = [replace(readings[place], divisions=()) for place in places]
        patterns = self.crowd.patterns(whole, sets, people, self.columns)
        return np.array([any(each.is_held(relations_of(each.common, False, sets, first_new)) for each in patterns)])

    def _involved(self, relations: list[Relations]) -> list[RememberedRun]:
        """List the other runs from which some set of a new run follows."""
        is_used = np.any([each.new.any(axis=1) for each in relations], axis=0)
        places = {each.run for each, used in zip(self.sets, is_used, strict=True) if used}
        return [run for place, run in enumerate(self.runs[:-1]) if place in places]

    def _absent(self, run: RememberedRun) -> list[str]:
        """Name the sites of a run that cannot count their part of it: they are not here, or have lost their memory."""
        holders = {name for name, each in self.said.items() if any(run.key == own.key for own in each.others)}
        return [name for name in run.needs if name not in holders and (run.has_passed or name in self.said)]

    def _stop(self, involved: list[RememberedRun], consequence: str) -> BadInput:
        names = listing(sorted({run.name for run in involved or self.runs[:-1]}))
        return self._stop_for(f"Set beside run {names}, this run {consequence}.", _WAY_OUT)

    def _stop_for(self, risk: str, way_out: str) -> BadInput:
        self.site.once(self.memory.stop, risk)
        self.site.gather(Release("that it has stopped the run", "status"), True)  # before one site's refusal ends it
        return BadInput(f"{risk} {way_out}")
