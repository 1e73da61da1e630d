"""What a job ends with, as typed records.

Every site ends with the same `JobResult`, and the first sends it to the coordinator. `report/metrics.py` turns it into
the keys of `metrics.json`, and the coordinator adds its own to make a `RunResult`. A figure is None where the rows
cannot define it or the floor hides it. docs/metrics.md defines every figure.
"""

from dataclasses import field
from typing import TYPE_CHECKING, Literal

from hedgerow.data.schema import Schema
from hedgerow.models.error_bound import ErrorBound
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Json
from hedgerow.regression.estimates import CompleteRows, Estimates
from hedgerow.storage.records import record

if TYPE_CHECKING:  # the jobs that define these also return the records below
    from hedgerow.jobs.check import Findings
    from hedgerow.jobs.describe.cohort import Cohort

DesignName = Literal["folds", "hold-out", "leave-site-out", "none", "saved model", "existing score", "private hold-out"]
EXTERNAL = ("saved model", "existing score")  # the designs that score what the run did not fit
Verdict = Literal["gain", "loss", "mixed", "no detectable gain", "not measured"]


@record
class Difference:
    """One model's score minus another's on the same rows, with its 95% interval and its unadjusted p-value."""

    value: float | None
    interval: list[float | None] | None
    p_value: float | None


@record
class Comparison:
    """A rival model's `scores`, and the `differences` of the model under study from them, by the score's key."""

    scores: Json
    differences: dict[str, Difference]


@record
class ScoreSheet:
    """The scores of one set of rows: the whole network's, or one site's. The dicts go by the target's name.

    Attributes
    ----------
    scores, all_targets, details
        The joint model's scores for each target, its scores over all the targets at once, and the data behind its
        plots. The kind of outcome decides what they hold.
    baselines
        The joint model against each baseline, by the baseline's name.
    adapted
        The joint model against itself adapted to each site.
    adapted_against
        The adapted model against each site's `own` model and, for the whole network, against constant predictions.
    """

    scores: dict[str, Json]
    all_targets: Json | None = None
    details: dict[str, Json] | None = None
    baselines: dict[str, dict[str, Comparison]] = field(default_factory=dict)
    adapted: dict[str, Comparison] = field(default_factory=dict)
    adapted_against: dict[str, dict[str, Comparison]] = field(default_factory=dict)


@record
class Gain:
    """The adapted model against the model that a site fits `alone`, on that site's own held-out `rows`."""

    rows: int | None
    alone: Comparison
    verdict: Verdict


@record
class CeilingGain:
    """The joint model against the best that a site could do on everyone's `rows`, if it lacks some classes.

    `ceiling` has the figures that the kind of outcome gives for this, and is empty if it knows no ceiling.
    """

    rows: int | None
    ceiling: Json
    verdict: Verdict


@record
class SiteJoining:
    """What joining did for one site, on its own rows and on everyone's."""

    classes_lacking: int
    own_rows: Gain
    all_rows: CeilingGain


@record
class Joining:
    """Whether joining was worth it for one target.

    Attributes
    ----------
    verdict
        The answer behind the report's headline.
    informative
        Whether the model beats constant guesses within the sites. No gain is claimed unless it does.
    all_sites, sites
        The gain of all the sites together, and of each that shows its figures.
    """

    verdict: Verdict
    informative: bool
    all_sites: Gain
    sites: dict[str, SiteJoining]


@record
class ColumnImportance:
    """The rise in held-out loss when a column is shuffled, with its 95% interval."""

    column: str
    rise: float | None
    interval: list[float | None] | None


@record
class Importance:
    """One target's `columns`, the most important first, and the held-out `rows` on which they were shuffled."""

    rows: int | None
    columns: list[ColumnImportance]


@record
class BaselineFit:
    """How many `sums` a baseline took across the sites, and whether all its fits `converged`."""

    sums: int
    converged: bool


@record
class Validation:
    """How a model was scored, and what that showed.

    Attributes
    ----------
    design, fits
        Which rows were scored, and how many fits held labels out.
    overall
        The scores of all the sites' rows together.
    rows, groups
        How many rows were scored and, with `--group`, in how many groups.
    sites
        Each site's own scores, or None where they are withheld. It is empty if no site was asked.
    withheld
        Why each of those sites keeps its scores back.
    subgroups
        By `--by` column and then by value, each target's scores, or None where they are not shown.
    baseline_fits
        How each baseline was fitted across the sites, by its name.
    importance, joining
        For each target, which columns matter and whether joining was worth it.
    bounds
        For each target of classes, how often its most confident labels may be wrong.
    learning_curves
        For each target of a run with unlabelled rows, its scores now and as they are forecast for more labels.
    notes
        Sentences about which rows were scored.
    is_adapted
        Whether a saved model is one that was adapted to a site.
    """

    design: DesignName
    overall: ScoreSheet
    fits: int = 0
    rows: int | None = None
    groups: int | None = None
    sites: dict[str, ScoreSheet | None] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    subgroups: dict[str, dict[str, dict[str, Json] | None]] = field(default_factory=dict)
    baseline_fits: dict[str, BaselineFit] = field(default_factory=dict)
    importance: dict[str, Importance] = field(default_factory=dict)
    joining: dict[str, Joining] = field(default_factory=dict)
    bounds: dict[str, ErrorBound] = field(default_factory=dict)
    learning_curves: dict[str, list[Json]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_adapted: bool = False


@record
class Exclusion:
    """One criterion of `--where`, and the rows that it `excluded` among those that the criteria before it kept."""

    where: str
    excluded: int | None


@record
class Inclusion:
    """The `rows` that the sites read, how many `--where` `kept` and `excluded`, and what each of its `criteria` did.

    A criterion's count is None if it is few or none, and the three totals then are too. Counts that are `rounded` have
    noise as well.
    """

    rows: int | None
    kept: int | None
    excluded: int | None
    criteria: list[Exclusion]
    rounded: bool = False


@record
class JobResult:
    """What every site ends with. A job fills in the parts that it has.

    Attributes
    ----------
    schema
        The columns and targets that the sites agreed, and the columns that they left out.
    findings
        The result of the data check.
    model
        The model to save.
    cohort, cohort_summary, survival
        The cohort table of `describe`, the figures that go with it, and the curves of each follow-up time.
    validation
        The model's scores.
    scored_model_id, score
        The id of the saved model that `evaluate` scored, or what it found of an existing score.
    inclusion
        The rows that `--where` kept and left out.
    estimates, complete_rows
        The estimates of a regression, and the rows that it used and dropped.
    privacy
        The guarantee of a run with `epsilon`.
    forecast
        What training would cost, as `check` works it out.
    grouped_by
        The identifier that the run took as its `--group`, because it repeats.
    warnings
        Sentences about the rows and the fit. Those that follow from the scores are worded in `report/`.
    """

    schema: Schema
    findings: "Findings | None" = None
    model: Model | None = None
    cohort: "Cohort | None" = None
    cohort_summary: Json | None = None
    survival: Json | None = None
    validation: Validation | None = None
    scored_model_id: str | None = None
    score: Json | None = None
    inclusion: Inclusion | None = None
    estimates: dict[str, Estimates] = field(default_factory=dict)
    complete_rows: CompleteRows | None = None
    privacy: Json | None = None
    forecast: dict[str, int] | None = None
    grouped_by: str | None = None
    warnings: tuple[str, ...] = ()


@record
class RunResult:
    """What a whole run ends with, and an engine returns.

    `metrics` is the content of `metrics.json`. The other attributes are those of the sites' `JobResult`.
    """

    schema: Schema
    metrics: Json
    findings: "Findings | None" = None
    model: Model | None = None
    cohort: "Cohort | None" = None
