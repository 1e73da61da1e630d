"""A trained model: all that is needed to predict from a raw file."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.notation import Conventions
from hedgerow.data.read import read_cells
from hedgerow.data.rows import rows_of
from hedgerow.data.rules import EVERY_COLUMN, parse_rules
from hedgerow.data.schema import Schema
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.errors import BadInput
from hedgerow.models.adaptation import Adaptation, AdaptedPredictor
from hedgerow.models.base import Predictor
from hedgerow.models.error_bound import ErrorBound
from hedgerow.models.input_warnings import Inspection, inspect
from hedgerow.models.predictions import FLAG, prediction_columns, side_by_side
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.classes.kind import class_values
from hedgerow.outcomes.classes.tally import decisions
from hedgerow.settings import Settings, restore
from hedgerow.settings.common import ReadingRule
from hedgerow.storage.records import AnyArray, Floats, pack, record

# The keys that say how to read and score a table, as against how to train.
_READING_KEYS = (
    *("target", "event", "censored", "ignore", "use", "missing", "recode", "derive", "real", "sd-suffix"),
    *("columns", "optional-columns", "date-order", "decimal-mark", "sheet", "encoding", "entry", "competing"),
)
_SCORING_KEYS = (
    *("method", "outcome", "seed", "group", "empty-group", "chosen"),
    *("positive", "threshold", "min-category-count"),
)


@record(stored="Model")
class Model:
    """A trained model, as `hedgerow.load` returns it. It reads new rows by the rules of its training files.

    Attributes
    ----------
    schema
        The columns and targets that the sites agreed.
    predictor
        What the method fitted.
    config
        Every setting of the run, by its key.
    model_id
        A digest of what decides the predictions. The report and `hedgerow predict` show it. An adapted model's is its
        joint model's, a dash, and a digest of the adaptation.
    reading_rules
        The ways in which it reads a table otherwise than a new run would, because its training rows were read so.
    bounds
        For each target of classes, how often its most confident labels may be wrong, as held-out rows showed.

    Examples
    --------
    >>> import pandas as pd
    >>> from hedgerow.engines.embedded import train
    >>> frame = pd.DataFrame({"dose": range(20), "cured": ["no"] * 7 + ["yes", "no"] * 3 + ["yes"] * 7})
    >>> model = train([frame], {"target": "cured", "method": "glm", "folds": 0}).model
    >>> new = pd.DataFrame({"dose": [6, 13]})
    >>> model.predict(new).tolist()
    ['no', 'yes']
    >>> model.classes["cured"].tolist(), model.predict_proba(new).round(1).tolist()
    (['no', 'yes'], [[0.9, 0.1], [0.1, 0.9]])
    >>> model.predict_table(new).columns.tolist()
    ['cured_predicted', 'cured_confidence', 'cured_probability', 'input_warning']
    """

    schema: Schema
    predictor: Predictor
    config: dict[str, Any]
    model_id: str
    reading_rules: tuple[ReadingRule, ...] = ()
    bounds: dict[str, ErrorBound] = field(default_factory=dict)

    @classmethod
    def fitted(
        cls, schema: Schema, predictor: Predictor, settings: Settings, bounds: Mapping[str, ErrorBound] | None = None
    ) -> "Model":
        """Makes the model of a run, and gives it its id."""
        decisive = pack((schema, predictor, settings.missing, settings.recode, settings.threshold, *settings.derive))
        model_id = hashlib.sha256(decisive).hexdigest()[:16]
        return cls(schema, predictor, settings.as_config(), model_id, settings.trains_under, dict(bounds or {}))

    @property
    def is_adapted(self) -> bool:
        """Whether it is adapted to one site, and so as private as that site's table."""
        return isinstance(self.predictor, AdaptedPredictor)

    @property
    def joint(self) -> "Model":
        """The model that the sites trained together, without any adaptation."""
        if not isinstance(self.predictor, AdaptedPredictor):
            return self
        return replace(self, predictor=self.predictor.joint, model_id=self.model_id.partition("-")[0])

    def adapted(self, adaptation: Adaptation | None) -> "Model":
        """The joint model under one site's adaptation. One that was fitted to no labels changes nothing."""
        joint = self.joint
        if adaptation is None or not any(adaptation.effects):
            return joint
        model_id = f"{joint.model_id}-{hashlib.sha256(pack(adaptation)).hexdigest()[:8]}"
        return replace(joint, predictor=AdaptedPredictor(joint.predictor, adaptation), model_id=model_id)

    def at_horizon(self, horizon: float | None) -> "Model":
        """A model of a follow-up time that gives the risk by another time within follow-up. None changes nothing."""
        if horizon is None:
            return self
        targets = tuple(kind_of(self.schema).at_horizon(target, horizon) for target in self.schema.targets)
        return replace(self, schema=replace(self.schema, targets=targets))

    def at_site(self, name: str, own: Mapping[str, Any] | None = None) -> "Model":
        """The model as it reads one site's files: with the run's rules for `SITE/COL`, and the site's `own` keys."""
        conventions = dict(own or {})
        rules = {key: conventions.pop(key, ()) for key in ("missing", "recode")}
        site = {"name": "" if self.settings.sites else name, **rules}  # rules name a file, and not what it is dealt to
        return replace(self, config=self.config | conventions | {"site": site})

    @cached_property
    def settings(self) -> Settings:
        """The settings that the model was trained with."""
        return restore(self.config).under(self.reading_rules)

    @property
    def evaluation_config(self) -> dict[str, Any]:
        """The saved keys that a run needs in order to score this model."""
        config = {key: self.config.get(key) for key in (*_READING_KEYS, *_SCORING_KEYS)}
        if self.settings.site_column:  # no feature, even where it does not split the rows
            config["ignore"] = [*self.settings.ignore, self.settings.site_column]
        return config

    def predict(self, source: Source | AnyArray) -> AnyArray:
        """Each row's class, mean or risk. Rows unlike the training rows are reported to the `hedgerow` logger.

        Parameters
        ----------
        source
            A DataFrame or a file's path, whose columns are found by name, or an array if the model was fitted on one.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets) for several targets
            Classes are whole numbers or booleans if they were spelled so, and else text.

        Raises
        ------
        BadInput
            If a column is absent, or a cell cannot be read as its column's type.
        """
        found = zip(self.schema.targets, self._guarded(source)[0], strict=True)
        return side_by_side([kind_of(self.schema).predicted(t, values, self.settings.threshold) for t, values in found])

    def predict_proba(self, source: Source | AnyArray) -> Floats | list[Floats]:
        """Each row's probabilities, in the order of `classes`.

        Parameters
        ----------
        source
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes), or a list of them for several targets
        """
        self._require_classes()
        found = self._guarded(source)[0]
        return found[0] if len(found) == 1 else found

    def predict_table(
        self, source: Source | AnyArray, all_classes: bool = False, max_error: float | None = None
    ) -> pd.DataFrame:
        """The columns that `hedgerow predict` adds.

        Parameters
        ----------
        source
            As for `predict`.
        all_classes
            Whether to add `TARGET_probability_CLASS` for every class.
        max_error
            If given, `TARGET_accepted` is `yes` for labels of which, with 95% confidence, at most this share is wrong.

        Returns
        -------
        DataFrame
            Each target's `TARGET_predicted`, `TARGET_confidence` and, of two classes, `TARGET_probability`, and then
            `input_warning`. A number or a count has `TARGET_predicted`, `TARGET_lower` and `TARGET_upper`, and a
            follow-up time `TARGET_risk`. It has the index of `source`, if that is a DataFrame.
        """
        self.require_bounds(max_error)
        found, inspection, rows = self._guarded(source)
        added = prediction_columns(self.schema, found, self.settings.threshold, all_classes)
        if max_error is not None:
            joint = self.joint.predictor.predict(self.schema, rows) if self.is_adapted else found
            added = added.assign(**self.accepted(joint, found, inspection, max_error))
        added[FLAG] = inspection.flags
        return added.set_axis(source.index) if isinstance(source, pd.DataFrame) else added

    def require_bounds(self, max_error: float | None) -> None:
        """Refuse a `max_error`, with `BadInput`, that is no rate or that this model has no bound for."""
        if max_error is not None and not 0 < max_error < 1:
            raise BadInput(f"--max-error is a share between 0 and 1, such as 0.05 for 5%, and not {max_error:g}.")
        if max_error is None or self.bounds:
            return
        if not kind_of(self.schema).has_levels:
            raise BadInput(
                f"--max-error needs classes, whose labels are right or wrong, and this model's outcome is "
                f"{self.settings.outcome!r}. Leave it out, or cut the target into classes and train again."
            )
        if "release-0.2" in self.reading_rules:
            cause = "it was saved by Hedgerow 0.2.0 or earlier. Train it again"
        elif self.settings.epsilon is not None:
            cause = "a run with --epsilon spends no budget on one. Train it without --epsilon"
        else:
            cause = "its run scored no rows. Train it again with --folds 5, on labels that are not all --chosen"
        raise BadInput(f"--max-error needs an error bound, and this model has none: {cause}.")

    def accepted(
        self, joint: list[Floats], found: list[Floats], inspection: Inspection, max_error: float
    ) -> dict[str, AnyArray]:
        """Give each target's column `TARGET_accepted`, for rows that were `inspected`.

        The bound is of the `joint` model's labels, on rows like the training rows. So a flagged row is not accepted,
        and where the probabilities `found` are an adapted model's, both models must give the label and be sure of it.
        """
        columns, threshold = {}, self.settings.threshold
        for target, *both in zip(self.schema.targets, joint, found, strict=True):
            labels, confidences = zip(*(decisions(target, values, threshold) for values in both), strict=True)
            is_accepted = (labels[0] == labels[1]) & (inspection.flags == "")
            lesser = np.minimum(*confidences)[is_accepted]
            is_accepted[is_accepted] = self.bounds[target.name].accepts(lesser, max_error)
            columns[f"{target.name}_accepted"] = np.where(is_accepted, "yes", "no")
        return columns

    @property
    def classes(self) -> dict[str, AnyArray]:
        """Each target's classes by its name, in the order of the columns of `predict_proba`."""
        self._require_classes()
        return {target.name: class_values(target) for target in self.schema.targets}

    @property
    def takes_threshold(self) -> bool:
        """Whether a threshold decides any of its predictions."""
        return bool(kind_of(self.schema).decision_rule(self.schema, None))

    def probabilities(self, source: Source) -> dict[str, Floats]:
        """For each target, a row of class probabilities for each row. Nothing is inspected."""
        self._require_classes()
        found = self.predictor.predict(self.schema, rows_of(self.schema, self.table(source)))
        return {target.name: values for target, values in zip(self.schema.targets, found, strict=True)}

    def table(self, source: Source, settings: Settings | None = None, covariances: Covariances | None = None) -> Table:
        """Read a file or a DataFrame as the training files were read. It may lack the targets, and hold any extras."""
        settings = settings or self.settings
        if isinstance(source, pd.DataFrame):
            header = list(map(str, source.columns))
        else:
            header = list(next(cells_of(source, settings)).columns)
            if settings.columns:
                settings = settings.model_copy(update={"columns": tuple(filter(None, header))})
        numeric = {name_key(column.column) for column in self.schema.numeric}
        text = [name for name in header if name_key(name) not in numeric]
        return load_table(source, settings, text, covariances, self._site_reading(header))

    def inspected(self, rows: Rows, table: Table | None = None) -> tuple[list[Floats], Inspection]:
        """The rows' probabilities, and what is amiss with the rows and with the `table` that they came from."""
        if not self.schema.targets:
            raise BadInput("This model was trained without a target, so it cannot predict. Use `hedgerow embed`.")
        self.require_predictions()
        return self.predictor.predict(self.schema, rows), inspect(self.schema, rows, table)

    @property
    def predicts(self) -> bool:
        """Whether it gives predictions. One that was fitted under `--entry` or `--competing` has only hazard ratios."""
        return not (self.settings.entry or self.settings.competing)

    def require_predictions(self) -> None:
        """Refuse, with `BadInput`, a model whose hazards do not give a row's risk."""
        if not self.predicts:
            raise BadInput(
                f"This model was fitted with --{self.settings.unscorable}, so it has hazard ratios and predicts no "
                "risks. `hedgerow describe` with the same options gives the risks of subgroups."
            )

    def _require_classes(self) -> None:
        if not kind_of(self.schema).has_levels:
            raise BadInput(
                f"This model's outcome is {self.settings.outcome!r}, not classes. Use predict or predict_table."
            )

    def _site_reading(self, header: list[str]) -> SiteReading | None:
        """A site's own rules may name columns, such as the target, that a file to predict lacks."""
        site = self.config.get("site")
        if site is None:
            return None
        held = {EVERY_COLUMN, *map(name_key, header)}
        missing = tuple(rule for rule in site["missing"] if parse_rules([rule], ()).keys() <= held)
        recode = tuple(rule for rule in site["recode"] if parse_rules((), [rule]).keys() <= held)
        return SiteReading(site["name"], missing, recode)

    def _guarded(self, source: Source | AnyArray) -> tuple[list[Floats], Inspection, Rows]:
        table = self.table(self._named(source) if isinstance(source, np.ndarray) else source)
        rows = rows_of(self.schema, table)
        found, inspection = self.inspected(rows, table)
        log_warnings(inspection.warnings)
        return found, inspection, rows

    def _named(self, array: AnyArray) -> pd.DataFrame:
        targets = set(map(name_key, [*self.settings.label_columns, *self.settings.design_columns]))
        names = [name for name in self.settings.columns if name_key(name) not in targets]
        if array.shape[1:] != (len(names),):
            way_out = f"or an array of {len(names)} columns" if names else "since this model finds its columns by name"
            raise BadInput(f"An array of shape {array.shape} does not fit. Give a DataFrame, {way_out}.")
        return pd.DataFrame(array, columns=names)


def cells_of(path: str | PathLike[str], settings: Settings) -> Iterator[pd.DataFrame]:
    """A file's rows as they were typed, in parts."""
    return read_cells(path, settings.columns, settings.target, Conventions.of(settings))


def log_warnings(warnings: Iterable[str]) -> None:
    """Python shows these on standard error, unless the `hedgerow` logger is told otherwise."""
    for warning in warnings:
        logging.getLogger("hedgerow").warning(warning)
