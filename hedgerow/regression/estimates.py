"""What a regression with coefficients reports, as typed records.

`models/glm/effects.py` works them out, and `report/metrics.py` writes them as the key `coefficients` of `metrics.json`.
A figure is None where it has no finite value.
"""

from dataclasses import field
from typing import Literal

from hedgerow.storage.records import record

ErrorKind = Literal["model", "robust", "cluster-robust"]


@record
class Coefficient:
    """An estimate with its 95% interval and two-sided test. The ratios are exponentials, if the family has any."""

    estimate: float | None = None
    std_error: float | None = None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None
    ratio: float | None = None
    ratio_lower: float | None = None
    ratio_upper: float | None = None


@record
class TermEstimate:
    """A term's name, the `column` that it comes from (None for the intercept), and its coefficient."""

    term: str
    column: str | None
    coefficient: Coefficient


@record
class JointTest:
    """Wald's chi-squared `statistic`, on `df` degrees of freedom, for all the coefficients of one `term` being 0."""

    term: str
    statistic: float | None
    df: int
    p_value: float | None


@record
class Contrast:
    """An effect that is made of several coefficients.

    Attributes
    ----------
    column, term
        The column that changes, and its term: a level against the reference, or one more of a number's unit.
    within
        The subgroup in which it does, such as `sex=male`, if it is part of an interaction.
    at
        Of a spline, the value that is compared with the reference.
    coefficient
        The effect.
    """

    column: str
    term: str
    within: str | None
    at: float | None
    coefficient: Coefficient


@record
class Spline:
    """A spline's `knots`, the `reference` value of its curve, and the test of its being `nonlinear`."""

    knots: list[float]
    reference: float
    is_date: bool
    nonlinear: JointTest


@record
class Dispersion:
    """Pearson's statistic over its degrees of freedom, which is 1 if the family is right, and its one-sided test."""

    value: float
    p_value: float


@record
class ScoreTest:
    """A chi-squared test."""

    chi_squared: float
    degrees_of_freedom: int
    p_value: float


@record
class ProportionalHazards:
    """The tests of a trend over time in `all` the coefficients at once, and in those of each of the `columns`."""

    all: ScoreTest
    columns: dict[str, ScoreTest | None]


@record
class Heterogeneity:
    """Cochran's Q of the sites' estimates, Higgins's I squared, and DerSimonian and Laird's variance between sites."""

    q: float
    degrees_of_freedom: int
    p_value: float
    i_squared: float
    tau_squared: float


@record
class SiteEstimates:
    """Each site's own estimate of one `term`, or None where it is not shown, and whether those shown differ."""

    term: str
    sites: dict[str, Coefficient | None]
    heterogeneity: Heterogeneity | None


@record
class SilentSites:
    """How many sites add nothing to the estimates, and the names of those among them that show their own figures."""

    count: int
    named: list[str]


@record
class ImputedTerm:
    """The fraction of a term's information that is missing, and its coefficient from the `complete` rows alone."""

    missing_information: float | None
    complete: Coefficient


@record
class Imputation:
    """The `count` of imputations, the `complete_rows` if their estimates are given, and the `terms` by their names."""

    count: int
    complete_rows: int | None
    terms: dict[str, ImputedTerm]


@record
class Estimates:
    """One target's regression.

    Attributes
    ----------
    family, ratio
        What the regression is called, and what the exponential of a coefficient is called, if it means anything.
    positive
        Of two classes, the one that counts as the event.
    rows, events
        The complete rows that have the target's label, and the events among them unless the floor hides that count.
    converged
        Whether the fit reached its maximum. If it did not, no term has an estimate.
    adjusted_for_site
        Whether each site had its own intercept or baseline hazard.
    errors
        The kind of the standard errors.
    terms
        The estimates, in the model's order.
    tests, contrasts, splines
        A joint test for each column and interaction, the effects within subgroups and along splines, and each spline.
    covariance
        That of two estimates, by their terms' names. A pair is absent if it is not shown.
    references
        Each categorical column's reference level.
    dispersion, proportional_hazards
        The tests of the family's assumptions, for counts and for follow-up times.
    sites_adding_nothing
        The sites whose own intercept explains all their labels.
    by_site
        The sites' own estimates, if the key `term` asks for them.
    site_deviation
        Under a random intercept, the standard deviation of the sites' intercepts. It is the last of the `terms` too.
    imputation
        What imputing changed, if any cell was imputed.
    """

    family: str
    ratio: str | None
    positive: str | None
    rows: int
    events: int | None
    converged: bool
    adjusted_for_site: bool
    errors: ErrorKind
    terms: list[TermEstimate]
    tests: list[JointTest]
    contrasts: list[Contrast]
    splines: dict[str, Spline]
    covariance: dict[str, dict[str, float]]
    references: dict[str, str]
    dispersion: Dispersion | None
    proportional_hazards: ProportionalHazards | None
    sites_adding_nothing: SilentSites
    by_site: SiteEstimates | None
    site_deviation: Coefficient | None = None
    imputation: Imputation | None = None


@record
class CompleteRows:
    """The rows that the estimates use, and those that they do not. A count is None where the floor hides it.

    Attributes
    ----------
    rows, dropped
        The rows that are complete, and those that are not.
    unlabelled
        The dropped rows that have no label.
    missing
        For each column with empty cells, the labelled rows that lack it. The column with the most comes first.
    sites_without_any
        The sites that have labelled rows but no complete one.
    imputed
        Under `--impute`, how many cells of each column are imputed. Their rows count as complete.
    """

    rows: int
    dropped: int | None
    unlabelled: int | None
    missing: dict[str, int | None]
    sites_without_any: int
    imputed: dict[str, int | None] = field(default_factory=dict)
