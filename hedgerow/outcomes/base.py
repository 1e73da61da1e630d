"""The interface behind which lies everything that depends on what a target is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.formatting import capitalised, fixed, signed, significant
from hedgerow.numerics.evidence import KNOWN_NOISE, Noise
from hedgerow.numerics.intervals import Estimate, Json
from hedgerow.outcomes.families import Family
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

UNLABELLED = -1
FEW_EVENTS = 10  # the usual rule of thumb, under which a ranking or a calibration is unreliable
BASELINE_BIN_DIVISOR = 256  # a baseline's tally may be this much coarser than the model's


@dataclass(frozen=True)
class ScoreFormat:
    """How the pages and the terminal name and write one score.

    Attributes
    ----------
    name
        Its name within a sentence.
    write
        Turns a value into text. A score in the target's own unit takes `significant`.
    short_name
        Its heading on the terminal, if the name is too long for that.
    """

    name: str
    write: Callable[[float | None], str] = fixed
    short_name: str = ""

    @property
    def title(self) -> str:
        """Its name at the start of a sentence or a table's column."""
        return capitalised(self.name)

    @property
    def heading(self) -> str:
        """Its heading on the terminal."""
        return self.short_name or self.name

    @property
    def has_any_size(self) -> bool:
        """Whether a fixed number of decimals may not suit it."""
        return self.write is significant

    def write_change(self, change: float | None) -> str:
        """Write a difference between two such scores, with its sign."""
        return signed(change, significant if self.has_any_size else fixed)


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for the rows that have a target's label.

    Attributes
    ----------
    target
        The target's record.
    values
        The predictions, in the form that the kind of outcome reads.
    truth
        The labels.
    blocks
        Each row's block in the jackknife.
    threshold
        The probability from which the positive class is predicted.
    shares
        With `--group`, what each row counts towards the floor: one over the scored rows of its group.
    floor
        The fewest rows that a sum may rest on.
    """

    target: Any
    values: Floats
    truth: AnyArray
    blocks: Integers
    threshold: float | None = None
    shares: Floats | None = None
    floor: int = 1


@dataclass(frozen=True)
class Observations:
    """Labelled rows as a family's loss reads them, when a site corrects a model.

    Attributes
    ----------
    labels
        One for each row.
    offsets
        What is added to each row's score.
    noise
        How many times the labels vary more than the family says, as far as that is known beforehand.
    """

    labels: AnyArray
    offsets: Floats | float = 0.0
    noise: Noise = KNOWN_NOISE


@record
class NamedLevels:
    """A column's named values, in sorted order.

    Attributes
    ----------
    keys
        The values as they are compared.
    spellings
        The values as they are shown.
    rows
        About how many rows hold each, from noisy counts.
    has_unnamed
        Whether the column holds further values, which are too rare to be named.
    order
        Their places in the files' own order of levels. It is empty if no file has one.
    unnamed_values
        About how many values are not named, if those hold most of the labels, and else 0.
    """

    keys: tuple[str, ...]
    spellings: tuple[str, ...]
    rows: Integers
    has_unnamed: bool
    order: tuple[int, ...] = ()
    unnamed_values: int = 0


@record
class ScoreTotals:
    """Everything that a site adds to the scores. The lists run over the targets.

    Attributes
    ----------
    tallies
        The joint model's.
    details
        The kind's further sums for that model.
    baselines
        Each baseline's tallies, by its name.
    at_home
        Those of the adapted model, and of the constants that it must beat.
    within_site
        The terms of a score that averages the sites' own.
    rows, groups
        How many rows were scored, and in how many groups.
    units
        The scored rows that have each target's label or, with `--group`, their groups.
    """

    tallies: list[Any]
    details: Any
    baselines: dict[str, list[Any]]
    at_home: dict[str, list[Any]]
    within_site: list[Any]
    rows: int
    groups: int
    units: list[int]

    @property
    def group_size(self) -> float:
        """How many of the scored rows count as one observation, on average."""
        return self.rows / self.groups if self.rows else 1.0


class OutcomeKind(ABC):
    """A kind of target, such as classes. All the targets of a run are of one kind.

    A kind describes each target by a stored record of its own. That record has a `name`, the `columns` that it is read
    from, the kind's name as `kind`, the network's `counts` (the sum of `count`) and the number of rows `labelled`.

    Attributes
    ----------
    formats
        How each score is named and written, by its key in `metrics.json`.
    compared
        The scores of `compared_by` that tables show for every model. The first is the headline.
    further_scores, subgroup_scores
        The scores that the report adds for each site, and those that it gives for a subgroup in place of `compared`.
    deciding
        The scores that decide whether joining paid, each with the smallest difference, adapted minus own, that counts
        as a gain. That is negative where lower is better. They should be proper scores.
    loss_score
        The score that is the mean of `loss`. Its rise measures a column's importance.
    null_name
        The name of the null model in `metrics.json`.
    linear_name
        The name there of the baseline that classes call `logistic`.
    has_levels
        Whether its values are names, which are counted before any is sent and must reach the floor.
    has_family
        Whether it defines `family` and the methods after it. The built-in methods can then fit it, and sites adapt it.
    floor_multiple
        How many times the floor a site needs in scored rows before it shows scores of its own.
    other_intervals
        How the report's sentence on the jackknife goes on, if some intervals are of another sort.
    """

    formats: Mapping[str, ScoreFormat]
    compared: tuple[str, ...]
    further_scores: tuple[str, ...] = ()
    subgroup_scores: tuple[str, ...] = ()
    deciding: Mapping[str, float]
    loss_score: str
    null_name: str
    linear_name = "logistic"
    has_levels = False
    has_family = False
    floor_multiple = 1
    other_intervals = ""

    @property
    def rise_name(self) -> str:
        """The key of a column's importance in `metrics.json`."""
        return f"{self.loss_score}_rise"

    @abstractmethod
    def check(self, table: Table, name: str) -> None:
        """Refuse a column that cannot be such a target, before anything has left the site."""

    @abstractmethod
    def agree(self, site: Site, table: Table, names: Sequence[str], levels: list[NamedLevels]) -> tuple[Any, ...]:
        """The targets' records, the same at every site.

        A kind that `has_levels` is given each target's values that reach the floor. Any other can make three exchanges
        of its own without adding a round.
        """

    @abstractmethod
    def encode(self, target: Any, table: Table) -> AnyArray:
        """Each row's label, in the form that methods learn from."""

    @abstractmethod
    def levels(self, target: Any) -> Sequence[str]:
        """The names of the strata by which folds are balanced and sites are compared."""

    @abstractmethod
    def strata(self, target: Any, labels: AnyArray) -> Integers:
        """Each label's place among the `levels`, or UNLABELLED."""

    @abstractmethod
    def count(self, target: Any, labels: AnyArray) -> AnyArray:
        """What the null model needs of these labels, all of which are known. It adds up over sites."""

    @abstractmethod
    def null_model(self, counts: AnyArray) -> Floats:
        """The prediction for a row about which nothing is known. Every prediction has its shape."""

    @abstractmethod
    def loss(self, values: Floats, truth: AnyArray) -> Floats:
        """Each row's loss. It is ignored for a row without a label."""

    @abstractmethod
    def tally(self, schema: Schema, predictions: Predictions, divisor: int | None) -> Any:
        """Sums what the scores need of one model's predictions of one target.

        Parameters
        ----------
        schema
            The run's.
        predictions
            The site's own.
        divisor
            How many times coarser than the joint model's its histograms may be. None asks for no ranking.

        Returns
        -------
        record
            Sums by block, which add up over sites.
        """

    @abstractmethod
    def tally_size(self, schema: Schema, divisor: int) -> int:
        """About how many numbers the tallies of all the targets hold."""

    @abstractmethod
    def compared_by(self, tally: Any, group_size: float) -> dict[str, Estimate]:
        """The scores on which models are compared."""

    @abstractmethod
    def scores(self, schema: Schema, totals: ScoreTotals, whole_network: bool, floor: int) -> Json:
        """Turns summed tallies into keys of `metrics.json`.

        Parameters
        ----------
        schema
            The run's.
        totals
            One site's, or the network's.
        whole_network
            Whether they are the network's, which also get the curves and tables.
        floor
            The scores go to third parties, so a table among them may hold no count above zero and under this.

        Returns
        -------
        dict
            Under `scores`, each target has its `rows` and the scores of `compared_by`.
        """

    @abstractmethod
    def predicted(self, target: Any, values: Floats, threshold: float | None) -> AnyArray:
        """What `Model.predict` answers."""

    @abstractmethod
    def prediction_columns(
        self, target: Any, values: Floats, threshold: float | None, in_full: bool
    ) -> dict[str, AnyArray]:
        """The columns that are written beside the user's rows. `in_full` stands for `--all-classes`."""

    @abstractmethod
    def describe(self, target: Any) -> str:
        """The target's line in `hedgerow check`."""

    def family(self, target: Any) -> Family:
        """The target's bare likelihood, which estimates use. A kind without one needs a method of its own."""
        raise NotImplementedError

    def guarded(self, target: Any) -> GuardedFamily:
        """The target's likelihood as a model that predicts uses it, at the level of the null model."""
        raise NotImplementedError

    def exact_labels(self, target: Any, table: Table, labels: AnyArray) -> Floats:
        """Each row's label as the bare family reads it, with nothing drawn in or rounded. `labels` are `encode`'s."""
        raise NotImplementedError

    def informative(self, target: Any) -> int:
        """How many labels a model's size should follow, such as those outside the commonest class."""
        raise NotImplementedError

    def null_score(self, target: Any) -> float:
        """The score that the bare family has under the null model."""
        return 0.0

    def label_scale(self, target: Any) -> tuple[float, float]:
        """The origin and the unit that turn a score back into the file's own unit."""
        return 0.0, 1.0

    def link(self, values: Floats) -> Floats:
        """The scores behind these predictions, as (outputs, rows)."""
        raise NotImplementedError

    def shifted(self, values: Floats, shifts: Floats) -> Floats:
        """These predictions, once the `shifts`, of shape (outputs, rows), are added to their scores."""
        raise NotImplementedError

    def observations(self, values: Floats, truth: AnyArray) -> Observations:
        """What a site corrects a model by, from its predictions for some rows and from their labels."""
        return Observations(truth)

    def strata_to_deal(self, table: Table, name: str) -> Integers:
        """The strata that balance the folds, `--split` and `--labelled`, before any target is agreed."""
        return np.where(table[name].isna(), UNLABELLED, 0)

    def halves(self, target: Any, labels: AnyArray) -> Integers:
        """The strata that a column would have to tell apart in order to give the target away."""
        return self.strata(target, labels)

    def hidden(self, labels: AnyArray, where: Booleans) -> AnyArray:
        """A copy of the labels in which those at `where`, of shape (rows, targets), are missing."""
        labels = labels.copy()
        labels[where] = np.nan if labels.dtype.kind == "f" else UNLABELLED
        return labels

    def worth_more(self, values: Floats, inputs: Floats, truth: AnyArray) -> bool:
        """Whether a richer model might beat a site's linear one, which gives these values on its labelled rows."""
        return True

    def details(self, predictions: list[Predictions], known: Booleans, blocks: Integers) -> Any:
        """Further sums that only the joint model's scores need. `known` has the shape (rows, targets)."""
        return None

    def within_site(self, tally: Any) -> Any:
        """A term that a site works out from its whole tally, for a score that averages the sites' own."""
        return None

    def differences(self, joint: dict[str, Estimate], baseline: dict[str, Estimate]) -> dict[str, Estimate]:
        """The paired differences that are reported."""
        return {name: joint[name] - baseline[name] for name in self.deciding}

    def ceiling(self, tally: Any, held: list[int], group_size: float) -> Json:
        """How well a model that has seen only the `held` levels could do on everyone's rows, if that is known."""
        return {}

    def warnings(self, target: Any) -> list[str]:
        """What the data check says about a target."""
        return []

    def decision_rule(self, schema: Schema, threshold: float | None) -> list[str]:
        """How a prediction follows from the model, for the report's methods paragraph."""
        return []

    def definitions(self, schema: Schema) -> list[str]:
        """What that paragraph should say besides, about what is predicted."""
        return []

    def at_horizon(self, target: Any, horizon: float) -> Any:
        """The target, as it is predicted and scored by another time."""
        raise BadInput("--horizon needs a model of a follow-up time, trained with --event. Leave it out.")

    def blank(self, target: Any, rows: int) -> Floats:
        """Room for the predictions of that many rows."""
        return np.empty((rows, *np.shape(self.null_model(target.counts))))
