"""The interface behind which lies everything that depends on what a target is.

To add a kind of outcome, as `tests/outcomes/toy.py` does:

1. Write a stored record that describes one target.
2. Subclass `OutcomeKind`, and `Scorer` from `scorer.py`. The report's tables follow from the kind's `formats`, and
   plots of its own go in `report/sections/scores.py`.
3. Add an instance to `KINDS`. Users choose it with `--outcome NAME`.
4. Write a method whose `Method` lists the kind in `outcomes`, and whose predictor defines `predict`. Its
   `local_baseline` must take the kind too, or the report cannot say whether joining paid.

If one score for each row is enough to predict the kind, subclass `RegressionKind` instead, and add the kind's name to
`REGRESSION_OUTCOMES`. `rvfl` and `glm` can then fit it, and each site adapts the model.
"""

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
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.families import Family
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.outcomes.scorer import Scorer
from hedgerow.storage.records import AnyArray, Floats, Integers, record

UNLABELLED = -1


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


class OutcomeKind(ABC):
    """A kind of target, such as classes. All the targets of a run are of one kind.

    A kind describes each target by a stored record of its own. That record has a `name`, the `columns` that it is read
    from, the kind's name as `kind`, the network's `counts` (the sum of `count`) and the number of rows `labelled`.

    Attributes
    ----------
    scorer
        Sums and reads what its scores need.
    formats
        How each score is named and written, by its key in `metrics.json`.
    compared
        The scores of `Scorer.compared` that tables show for every model. The first is the headline.
    further_scores, subgroup_scores
        The scores that the report adds for each site, and those that it gives for a subgroup in place of `compared`.
    deciding
        The scores that decide whether joining paid, each with the smallest difference, adapted minus own, that counts
        as a gain. That is negative where lower is better. They should be proper scores, and each is a term
        that the scorer has among its `unbounded` and its `paired` ones.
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
    """

    scorer: type[Scorer]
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

    def widening(self, joint: Floats, adapted: Floats, truth: AnyArray, leverages: Floats) -> float:
        """How many times wider a site's adapted intervals must be, in order to cover new labels like these.

        `joint` and `adapted` are the two models' predictions. The adaptation was fitted to these very labels, and
        `leverages` says by what share that has shrunk each row's error.
        """
        return 1.0

    def widened(self, values: Floats, factor: float) -> Floats:
        """These predictions, with their intervals so many times wider."""
        return values

    def observations(self, values: Floats, truth: AnyArray) -> Observations:
        """What a site corrects a model by, from its predictions for some rows and from their labels."""
        return Observations(truth)

    def strata_to_deal(self, table: Table, name: str) -> Integers:
        """The strata that balance the folds, `--split` and `--labelled`, before any target is agreed."""
        return np.where(table[name].isna(), UNLABELLED, 0)

    def halves(self, target: Any, labels: AnyArray) -> Integers:
        """The strata that a column would have to tell apart in order to give the target away."""
        return self.strata(target, labels)

    def worth_more(self, values: Floats, inputs: Floats, truth: AnyArray) -> bool:
        """Whether a richer model might beat a site's linear one, which gives these values on its labelled rows."""
        return True

    def ceiling(self, target: Any, scores: Json, held: list[int], group_size: float) -> Json:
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
