"""What a job is, what it gets at one site, and the steps that come before every ordinary job's own work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Literal, cast

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import side_columns
from hedgerow.data.table import Table
from hedgerow.data.weights import check_weights, with_a_row_for_each_case
from hedgerow.disclosure.identifiers import Identifiers
from hedgerow.disclosure.witnesses import whatever_else_is_asked
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs import patients
from hedgerow.jobs.complete_rows import check_offsets, hides_a_count
from hedgerow.jobs.contributors import Contribution, admit_contributions, contribution_of
from hedgerow.jobs.earlier_runs import Memory
from hedgerow.jobs.inclusion import before_criteria, check_side_columns, count_included, is_judged_first, keeps_too_few
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.row_layout import check_rows
from hedgerow.jobs.schema.columns import Introduction, check_derived, introduce
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.value_labels import codings_of
from hedgerow.models.model import Model
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.task import task_of
from hedgerow.settings import Launch


@dataclass(frozen=True)
class Inputs:
    """What a job gets at one site.

    Attributes
    ----------
    table
        The rows that meet `--where`, which the site's policy has admitted.
    model
        The saved model, if the job needs one.
    introductions
        Gives what each site said of its columns, by its name. These arrive with one message only, so call it before
        the job's first exchange.
    limits
        The site's rules that the job itself must apply.
    admit
        Refuses rows that the policy does not allow. A job that goes on with fewer rows puts them to it.
    memory
        A deployed site's memory of its runs, if this one is to be compared with them.
    contributions
        What each site said that it brings to the run and asks of it, by its name. `Job.run` fills it in.
    included
        Is set once `include_rows` has let the run's choice of rows pass.
    check_cells
        Refuses labels and layouts that do not suit the job. It is for a run that `is_judged_first`.
    """

    table: Table
    model: Model | None
    introductions: Callable[[], dict[str, Introduction]]
    limits: Limits
    admit: Callable[[Table], None]
    memory: Memory | None = None
    contributions: Mapping[str, Contribution] = field(default_factory=dict)
    included: Event = field(default_factory=Event)
    check_cells: Callable[[], None] = lambda: None

    @property
    def guarding_memory(self) -> Memory | None:
        """The site's memory, unless there is none or every site's policy accepts any risk."""
        accepts = [self.limits.accepts_any_risk, *(each.accepts_any_risk for each in self.contributions.values())]
        return None if all(accepts) else self.memory

    @property
    def least_sites(self) -> int:
        """The fewest sites that any site's policy wants in a sum."""
        return max([self.limits.min_sites, *(each.min_sites for each in self.contributions.values())])

    @property
    def counts_sites(self) -> bool:
        """Whether some site's policy has the sites counted that add to the run's sums."""
        return self.least_sites > 1


@dataclass(frozen=True)
class Job:
    """One thing that the sites can be asked to do together.

    Attributes
    ----------
    name
        What users, policies and the ledger call it. The entries that do one command's work share a name.
    work
        The function that every site runs. It is replayed from its first line for each message.
    reads
        The key of `site.toml` that names its file.
    needs_model
        Whether it gets the saved model that the key `model` names.
    writes_folder
        Whether its result is saved in a run folder, and so whether it can be resumed.
    uses_method
        Whether the key `method` bears on it.
    totals
        What the difference of two of its runs could give away: `exact` totals of its columns, only what is made from
        `noisy` ones, such as a model, or `nothing` but a count of rows. The sites' memory compares like with like.
    has_own_tables
        Whether it shows exact figures of each site's own, which two runs' could be subtracted from.
    allows_for
        Which of the keys `weight`, `entry` and `competing` it takes. The others are refused.
    roles
        Gives the table with its columns in the roles that they have in this job.
    """

    name: str
    work: Callable[[Site, Inputs], JobResult | None]
    reads: Literal["data", "evaluation-data"] = "data"
    needs_model: bool = False
    writes_folder: bool = False
    uses_method: bool = True
    totals: Literal["exact", "noisy", "nothing"] = "exact"
    has_own_tables: bool = False
    allows_for: tuple[str, ...] = ()
    roles: Callable[[Table], Table] = lambda table: table

    def introduce(self, inputs: Inputs, identifiers: Callable[[Table], Identifiers]) -> Introduction:
        """Work out what a site says of its columns in the first round of an ordinary run.

        Parameters
        ----------
        inputs
            The site's rows, and any model.
        identifiers
            Finds a table's identifiers, which are introduced as such and never read.

        Raises
        ------
        BadInput
            If the file does not suit the job. That happens here, before any site has sent a statistic.
        """
        # Of a few kept rows, each column's kind and each refusal would tell of someone's record. So the kinds are
        # those of all the rows, and labels and layout, which `--where` may be there to mend, are not judged yet.
        is_thin = keeps_too_few(inputs.table)
        table = before_criteria(inputs.table) if is_thin else inputs.table
        no_rows = replace(table, positions=table.positions[:0])
        check_derived(table, identifiers(table), is_saved=inputs.model is not None)
        if side_columns(table):
            check_side_columns(table, identifiers(table))
        if inputs.model is None:
            introduction = introduce(self.roles(table), identifiers(table))
        else:
            mentioned = (name_key(table.settings.chosen),) if table.settings.chosen in table else ()
            introduction = Introduction({}, {}, mentioned, False, {}, {}, codings=codings_of(table, ()))
        repeated = patients.repeated_identifier(no_rows if is_thin else table, identifiers(table))
        waits = is_thin or is_judged_first(table.settings, not inputs.limits.accepts_any_risk)
        self._check_cells(no_rows if waits else table, inputs, repeated)
        contribution = contribution_of(before_criteria(table), inputs.limits)
        return replace(introduction, repeated=repeated, contribution=contribution)

    def run(self, site: Site, inputs: Inputs) -> JobResult | None:
        """Do an ordinary job's `work`, with the rows in groups if the run names none and an identifier repeats.

        Raises
        ------
        BadInput
            If too few other sites would add to this site's sums, or if the job itself refuses.
        """
        contributions = site.shared(lambda: {name: own.contribution for name, own in inputs.introductions().items()})
        site.once(admit_contributions, site, inputs.table, contributions, inputs.limits)
        found = site.shared(
            lambda: {name: own.repeated for name, own in inputs.introductions().items() if own.repeated}
        )
        table, group = inputs.table, ""
        if found and table.settings.group is None:
            group = site.cached("group", lambda: patients.agreed_group(found))
            table = site.cached("grouped", lambda: patients.grouped(inputs.table, group, found.get(site.name, "")))
            if site.name not in found and group in inputs.table:  # another site named the column
                inputs.admit(table)

        if table.settings.frequency_weight:
            table = site.cached("cases", partial(with_a_row_for_each_case, table))

        def check_cells() -> None:
            try:
                if not keeps_too_few(inputs.table):
                    self._check_cells(inputs.table, inputs, found.get(site.name, ""))
            except BadInput as error:
                raise error.about(f"Site {site.name!r}") from None

        given = replace(inputs, table=table, contributions=contributions, included=Event(), check_cells=check_cells)
        result = self._work_and_count(site, given) if table.settings.where else self.work(site, given)
        return replace(result, grouped_by=group) if result is not None and group else result

    def _check_cells(self, table: Table, inputs: Inputs, repeated: str) -> None:
        """Refuse exposures and labels that cannot be read, and rows that are not each one case."""
        if len(table) and table.excluded and not inputs.limits.accepts_any_risk:
            self._check_labels_of_everyone(table, inputs.model)
        else:
            self._check_labels(table, inputs.model)
        check_rows(table, repeated, draws_curves=self.name == "describe")

    def _check_labels(self, table: Table, model: Model | None) -> None:
        if model is None:
            check_offsets(table)
            check_weights(table)
            in_roles = self.roles(table)
            for target in in_roles.settings.target:
                KINDS[table.settings.outcome].check(in_roles, target)
        else:
            task_of(model.schema, table)

    def _check_labels_of_everyone(self, table: Table, model: Model | None) -> None:
        """A refusal for a kept row alone would say whether the criteria keep someone whose label cannot be read."""
        settings = table.settings
        saved = [name for target in model.schema.targets for name in target.columns] if model else []
        columns = [*settings.label_columns, *settings.design_columns, *settings.offsets, *saved]
        try:
            self._check_labels(whatever_else_is_asked(table, *columns), model)
        except BadInput as error:
            hint = "The site checks the rows that --where leaves out too, unless it does so by that column."
            raise BadInput(f"{error.public} {hint}", error.private) from None

    def _work_and_count(self, site: Site, inputs: Inputs) -> JobResult | None:
        """Count what `--where` leaves out in the job's own rounds, but not before its rows have been let pass."""
        table = inputs.table
        counted = [*table.settings.label_columns, *(table.features if self.totals == "exact" else ())]
        sums_only_some = self.name == "evaluate" or (self.name == "train" and table.settings.estimates_effects)
        is_unguarded = inputs.guarding_memory is not None and (len(table.settings.where) > 1 or sums_only_some)
        result, inclusion = site.together(
            lambda: self.work(site, inputs),
            lambda: (
                site.shared(count_included, site, table, counted, is_unguarded) if inputs.included.is_set() else None
            ),
        )
        if result is None:
            return None
        if result.complete_rows and hides_a_count(result.complete_rows):  # or the dropped rows' number would follow
            inclusion = replace(inclusion, rows=None, kept=None)
        return replace(cast(JobResult, result), inclusion=inclusion)

    def folder(self, launch: Launch, run_id: int, embedded: bool) -> Path | None:
        """Say where the result is saved. An evaluation needs no folder, and nor does a caller in the same process."""
        if not self.writes_folder or (launch.out is None and (embedded or self.name == "evaluate")):
            return None
        return Path(launch.out or f"runs/flower-{run_id}")
