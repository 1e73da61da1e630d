"""The settings that every method shares.

A field's description is also its line in docs/settings.md, which `make generated` writes.
"""

import json
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

DEFAULT_FLOOR = 3  # the least at which one of the people behind a sum cannot work out another's value
MOST_MASKED_SITES = 100  # a masked word has room for the carries of about so many terms
MOST_SIMULATED_SITES = 10_000  # each takes its turn in every round
REGRESSION_OUTCOMES = ("number", "count", "survival")
FREE_TO_CHANGE = ("timeout", "checkpoint-seconds", "max-message-mb")  # when a run is resumed
LABEL_REASON, CHOSEN, RANDOM = "label_reason", "chosen", "random"  # the column that `suggest` writes, and its values
DESIGN_KEYS = ("weight", "entry", "competing")  # how a study observed its rows, which only some jobs allow for
TOPOLOGIES = ("ring", "complete", "star", "random")


def _as_list(value: Any) -> Any:
    """Flower's run config holds only scalars, so a list arrives as JSON. One item may stand alone."""
    if isinstance(value, str) and value.startswith(('["', "[]")):
        return json.loads(value)
    return value if isinstance(value, list | tuple) else [value]


def _known_encoding(name: str) -> str:
    with suppress(LookupError, ValueError):
        if b"\n" in "\n".encode(name):  # Under any other line end, many rows would pass for one header.
            return name
    raise ValueError("Hedgerow knows no such encoding. Common ones are utf-8, cp1252, utf-16 and shift-jis")


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Mark = Literal["point", "comma"]
Order = Literal["day-first", "month-first"]
# A way in which a saved model reads new rows, because its training rows were read so. It is stored with the model.
# - release-0.2: value labels, dates and stored types are read as releases up to 0.2.0 read them.
# - strays-missing: in a column of numbers or dates, a minority of cells that cannot be read count as missing.
ReadingRule = Literal["release-0.2", "strays-missing"]


class Keys(BaseModel):
    """A flat set of typed keys, spelled with dashes."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        alias_generator=lambda name: name.replace("_", "-"),
        defer_build=True,
    )

    def as_config(self) -> dict[str, Any]:
        """Give every key with its value, in the types of JSON."""
        return self.model_dump(mode="json", by_alias=True)


class Settings(Keys):
    """The keys of every method. A method adds its own in a subclass, as pydantic fields with a description.

    Users spell a key with dashes for its underscores. docs/settings.md lists the keys.

    Attributes
    ----------
    paper
        The keys that `preset=paper` sets.
    trains_under
        The reading rules that the method's models are saved with.
    needs_target
        Whether the method refuses a run that has no target.

    Examples
    --------
    >>> class CentroidSettings(Settings):
    ...     sharpness: float = Field(0.5, gt=0, description="How fast a probability falls with distance.")
    >>> CentroidSettings(sharpness=2).as_config()["sharpness"]
    2.0
    """

    paper: ClassVar[dict[str, Any]] = {}
    trains_under: ClassVar[tuple[ReadingRule, ...]] = ()
    needs_target: ClassVar[bool] = True
    _reading_rules: tuple[ReadingRule, ...] = PrivateAttr(default=())

    method: str = Field(
        "rvfl", description="The learning method: `rvfl`, `boosting`, `tabfedsl`, `smudc`, `glm` or an installed one."
    )
    preset: Literal["default", "paper"] = Field("default", description="`paper` selects the published settings.")
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds every random choice except the keys, and the noise of deployed sites."
    )

    target: Texts = Field((), description="The columns to predict. An empty cell means unlabelled.")
    outcome: str = Field(
        "classes",
        description="Every target's kind: `classes`, a `number` or a `count`. With a status column, it is `survival`.",
    )
    family: str | None = Field(
        None, description="An installed family of a number or a count. Giving its name as the `outcome` sets both keys."
    )
    event: Texts = Field(
        (), description="For each target, a follow-up time: the column that says if the event ended it."
    )
    censored: Texts = Field((), description="In place of `event`: the column that says if the row was censored.")
    competing: Texts = Field((), description="The values of the status column that are competing events.")
    entry: str | None = Field(None, description="The column of times at which the rows come under observation.")
    weight: str | None = Field(None, description="The column of the rows' weights.")
    weights: Literal["sampling", "frequency"] = Field(
        "sampling", description="What `weight` holds: `sampling` weights, or a `frequency`, which counts like rows."
    )
    horizon: float | None = Field(
        None,
        ge=1e-3,
        le=1e14,
        description="The time by which the risk is predicted. Unset: about the median follow-up.",
    )
    ignore: Texts = Field((), description="Columns to leave out.")
    use: Texts = Field((), description="The only columns to read as features. Unset: all that have no other role.")
    where: Texts = Field((), description="Inclusion criteria, such as `age>=18`. A row must meet them all.")
    categorical: Texts = Field((), description="Columns whose numbers are codes.")
    missing: Texts = Field((), description="`VALUE`, `COL=VALUE` or `SITE/COL=VALUE`: cells to read as missing.")
    recode: Texts = Field((), description="`[SITE/]COL:OLD[,OLD]...=NEW`: values to replace.")
    derive: Texts = Field((), description="`NAME=EXPRESSION`: columns to make, such as `bmi=weight/height**2`.")
    real: Texts = Field(
        (), description="`[SITE/]COL[=VALUE]`: a column or value that the data check doubts is real as it stands."
    )
    sd_suffix: str | None = Field(None, description="Column `x` plus this suffix holds the standard deviation of `x`.")
    columns: Texts = Field((), description="The column names, for files without a header.")
    date_order: Order | None = Field(
        None, description="How to read a date such as 01/02/2024 when its column does not settle it."
    )
    decimal_mark: Mark | None = Field(
        None, description="How to read a number such as 1,234 when its column does not settle it."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook, or the table of a SAS transport file.")
    encoding: Encoding | None = Field(None, description="The encoding of text files, such as `cp1252`. Unset: UTF-8.")
    optional_columns: Texts = Field((), description="Columns that a file may lack. Their cells are then missing.")
    min_category_count: int = Field(
        DEFAULT_FLOOR,
        ge=1,
        description="The floor: what fewer rows (or groups) of the network hold is neither named nor shown.",
    )
    keep_rare_classes: bool = Field(False, description="Keep the classes under the floor, as the estimators do.")
    max_levels: int | None = Field(None, ge=2, description="Keep only this many of a column's categories or classes.")
    max_features_per_row: float | None = Field(
        None,
        gt=0,
        description="Limit the features that a method adds, so that the model has this many for each row of the "
        "smallest fold. A run whose own columns do not fit is refused.",
    )
    min_labelled_rows: int = Field(
        1, ge=1, description="A site with some labels of a target, but fewer than this, refuses the run."
    )

    group: str | None = Field(None, description="The column that ties together the rows of one patient or customer.")
    empty_group: Literal["above", "alone"] | None = Field(
        None, description="A row with an empty `group` cell belongs to the group `above` it, or stands `alone`."
    )
    chosen: str = Field(
        LABEL_REASON, description="Rows with `chosen` in this column, where a file has it, train and are never scored."
    )
    folds: int | None = Field(
        None, ge=0, le=20, description="Validation folds. 1 holds out a fifth of the labels, and 0 scores nothing."
    )
    leave_site_out: bool = Field(False, description="Score each site with a model that never saw its labels.")
    positive: str | None = Field(
        None,
        description="The class that counts as the event. Unset: the one that its words name, such as `Case` beside "
        "`Control`, or else the last in order.",
    )
    threshold: float | None = Field(
        None, gt=0, lt=1, description="The probability from which the positive class is predicted. Unset: 0.5."
    )
    score: str | None = Field(
        None, description="For `evaluate`: the column of an existing risk score, in place of a model."
    )
    score_scale: Literal["probability", "percent", "points"] | None = Field(
        None, description="What the `score` holds. Unset: what its values and its name suggest."
    )
    by: Texts = Field((), description="Columns whose values are subgroups, each to be described or scored too.")
    baselines: bool = Field(True, description="Also score the baselines and measure which columns matter.")

    perturb: bool = Field(
        True, description="Add noise to every working total. Deployed sites allow `false` only by their policies."
    )
    epsilon: float | None = Field(
        None, ge=0.01, le=1e6, description="Make all that leaves a site differentially private, with this epsilon."
    )
    delta: float = Field(1e-5, ge=1e-12, le=1e-3, description="The delta that goes with `epsilon`.")
    codebook: str | None = Field(None, description="With `epsilon`: the path of the codebook, or its content as JSON.")

    topology: str = Field("complete", description="`ring`, `complete`, `star`, `random` or the path of an edge file.")
    links: int | None = Field(None, ge=0, description="Links in a `random` topology. Unset: 2.3 for each site.")
    sum: Literal["tree", "dac", "chebyshev"] = Field(
        "tree", description="How an iterative solver's sums travel: exactly, or by plain or accelerated consensus."
    )
    sum_tolerance: float = Field(1e-3, gt=0, lt=1, description="The share of disagreement that consensus may leave.")
    max_hops: int = Field(500, ge=1, le=10**6, description="The most hops that one consensus may take.")
    link_failure: float = Field(
        0.0, ge=0, lt=1, description="For experiments: the chance that a link is down in a hop. FedAvg uses no links."
    )
    masking: bool | None = Field(
        None,
        description="Hide what the sites send from the coordinator. Unset: on from 2 sites if deployed, and for 2 to "
        "100 simulated sites with `epsilon`.",
    )
    timeout: float = Field(
        6 * 3600, gt=0, le=12 * 3600, description="Seconds that a live site may take to answer one message."
    )
    max_message_mb: float = Field(1000, gt=0, le=2000, description="The largest message that a site may send.")
    checkpoint_seconds: float = Field(
        30, ge=0, description="Seconds between the checkpoints of a simulation. A deployment writes one every round."
    )

    site_column: str | None = Field(None, description="The column of one file whose values are the simulated sites.")
    sites: int | None = Field(
        None, ge=1, le=MOST_SIMULATED_SITES, description="Deal one file out to this many simulated sites."
    )
    split: Literal["iid", "label-skew", "dirichlet"] = Field("iid", description="How `sites` deals the rows.")
    dirichlet_alpha: float = Field(0.3, ge=0.001, description="The smaller, the more a `dirichlet` split is skewed.")
    labelled: float = Field(1.0, gt=0, le=1, description="Hide all but this share of the labels, before dealing.")

    @property
    def reading_rules(self) -> tuple[ReadingRule, ...]:
        """How a saved model needs a table to be read. This is no key: only `under` sets it."""
        return self._reading_rules

    def under(self, reading_rules: tuple[ReadingRule, ...]) -> Self:
        """Give the same settings, for reading a table under a saved model's rules."""
        settings = self.model_copy()
        settings._reading_rules = reading_rules
        return settings

    @property
    def imputations(self) -> int:
        """How many times the run imputes the missing cells, or 0."""
        return 0

    @property
    def compares_sites(self) -> bool:
        """Whether the run estimates the effects of columns that are constant within each site."""
        return False

    @property
    def estimates_effects(self) -> bool:
        """Whether the method reports coefficients, and so takes only complete rows and merges no term."""
        return False

    @property
    def derives_features(self) -> bool:
        """Whether the method makes features of its own, so that a cap can bind even if every column fits."""
        return True

    @property
    def offsets(self) -> tuple[str, ...]:
        """The columns that the method reads even if `use` does not name them, or if they are constant."""
        return ()

    @property
    def stated_knots(self) -> dict[str, tuple[float, ...]]:
        """By a column's name, the values at which the run lets its effect bend. Each divides the rows in two."""
        return {}

    @property
    def status_columns(self) -> tuple[str, ...]:
        """For each target, the column that says how its follow-up ended. Empty unless the targets are times."""
        return self.event or self.censored

    @property
    def status_marks_censoring(self) -> bool:
        """Whether a yes in the status columns means that the row was censored, and not that the event happened."""
        return bool(self.censored)

    @property
    def status_option(self) -> str:
        """The option that named the status columns, for messages."""
        return "--censored" if self.censored else "--event"

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that the labels are read from."""
        return *self.target, *self.status_columns

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of `weight` and `entry`, which are neither labels nor features."""
        return tuple(filter(None, (self.weight, self.entry)))

    @property
    def sampling_weight(self) -> str | None:
        """The column of sampling weights, if the run has one."""
        return self.weight if self.weights == "sampling" else None

    @property
    def frequency_weight(self) -> str | None:
        """The column that counts each row's cases, if the run has one."""
        return self.weight if self.weights == "frequency" else None

    @property
    def unscorable(self) -> str:
        """The first key of the run's design for which scores and a site's adaptation make no allowance, if any."""
        given = {"entry": self.entry, "competing": self.competing, "weight": self.sampling_weight}
        return next((key for key, value in given.items() if value), "")

    @property
    def shares_one_file(self) -> bool:
        """Whether the sites are simulated from the rows of one file."""
        return bool(self.sites or self.site_column)

    def masks(self, deployed: bool, sites: int) -> bool:
        """Say whether a run at this many sites masks its sums. Unless `masking` is set, a deployed one does."""
        if sites < 2:
            return False
        if self.masking is not None:
            return self.masking
        return deployed or (self.epsilon is not None and sites <= MOST_MASKED_SITES)

    @model_validator(mode="after")
    def _check_common(self) -> Self:
        if self.link_failure and self.sum == "chebyshev":
            raise ValueError("sum=chebyshev can diverge when links fail. With link-failure, set sum=dac or sum=tree")
        if (self.epsilon is None) != (self.codebook is None):
            raise ValueError("--epsilon and --codebook go together. `hedgerow codebook` drafts a codebook")
        self._check_outcome()
        self._check_design()
        if self.group is not None and self.group in self.label_columns:
            raise ValueError(f"{self.group!r} cannot be both the group and a target")
        if self.chosen.casefold() in map(str.casefold, self.label_columns):
            raise ValueError(f"{self.chosen!r} cannot be both --chosen and a target. Name another column with --chosen")
        if self.site_column and self.sites:
            raise ValueError("--site-column and --sites both split one file into sites. Keep one of them")
        ignored_labels = set(self.label_columns) & set(self.ignore)
        if ignored_labels:
            raise ValueError(f"{min(ignored_labels)!r} cannot be both ignored and a target")
        return self

    def _check_outcome(self) -> None:
        if self.event and self.censored:
            raise ValueError("--censored takes the place of --event. Keep the one that says what a 1 or a yes means")
        statuses, option = self.status_columns, self.status_option
        if statuses and self.outcome != "survival":
            raise ValueError(f"{option} makes the target a follow-up time, so leave out --outcome {self.outcome}")
        if self.outcome == "survival" and len(statuses) != max(len(self.target), 1):
            raise ValueError(f"Each follow-up time in --target needs one {option} column, in the same order")
        both = {name.casefold() for name in self.target} & {name.casefold() for name in statuses}
        if both:
            raise ValueError(f"{min(both)!r} cannot be both the time and the event. --target names the time")
        if self.horizon is not None and not statuses:
            raise ValueError("--horizon needs a follow-up time. Name the column of its events with --event")
        if self.outcome in REGRESSION_OUTCOMES and (self.positive is not None or self.threshold is not None):
            raise ValueError("--positive and --threshold choose between two classes. Leave them out for this outcome")

    def _check_design(self) -> None:
        if self.weights == "frequency" and self.weight is None:
            raise ValueError("weights=frequency needs the column of the counts. Name it with --weight")
        for key in ("entry", "competing"):
            if getattr(self, key) and len(self.status_columns) != 1:
                raise ValueError(f"--{key} needs one follow-up. Name its time with --target and its end with --event")
        if self.competing and self.censored:
            raise ValueError("--competing names values of an --event column. Use --event in place of --censored")
        taken = [*self.label_columns, *self.ignore, *self.use, *self.by, *self.categorical, *self.offsets]
        taken += [self.group or "", self.site_column or "", self.chosen]
        for key, name in (("weight", self.weight), ("entry", self.entry)):
            if name and name.casefold() in map(str.casefold, taken):
                raise ValueError(f"{name!r} cannot be the --{key} and have another role too")
            taken.append(name or "")
