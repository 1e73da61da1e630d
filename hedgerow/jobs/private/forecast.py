"""Whether a table is large enough for an epsilon, by training on made-up rows with the codebook's columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from hedgerow.data.cells import Column, name_key
from hedgerow.data.codebook import Entry
from hedgerow.data.coded import HELD_OUT_SHARE
from hedgerow.data.notation import UNSTATED
from hedgerow.data.rows import rows_of
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.jobs.private.reading import training_columns
from hedgerow.jobs.private.rehearsal import Rehearsal
from hedgerow.jobs.private.training import train
from hedgerow.numerics.noise import rho_of
from hedgerow.outcomes.regression import targets_of
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Floats

MOST_ROWS, TEST_ROWS = 12_000, 4000  # beyond the first, each made-up row stands for several
STRENGTH = 1.8  # the deviation of the true scores, which gives two classes an AUC of about 0.85
SECOND_CLASS = -1.6  # its log-odds at the average row, which makes it about a quarter of the rows
COMMON = 0.3  # the share of a column's variance that comes from the factors
AMPLE_ROWS, AMPLE_RHO = 1000, 10.0  # the least of each for the model that the private one is compared with
SMALL_LOSS, LARGE_LOSS = 0.02, 0.06  # of the score: up to the first a table is large enough, and past the second not
MOST_REPEATS = 8  # a small table's score varies much, so it is averaged over several


@dataclass(frozen=True)
class Forecast:
    """The scores to expect of a private run, from its settings and codebook alone.

    Attributes
    ----------
    settings
        The run's settings, with its epsilon and codebook.
    sites, shared
        The number of sites, and whether they share the noise or each add all of it.
    """

    settings: Settings
    sites: int
    shared: bool

    @cached_property
    def score_name(self) -> str:
        """What the forecast's score is called."""
        if not self._classes:
            return "R squared"
        return "AUC" if self._classes == 2 else "accuracy"

    def scores(self, rows: int) -> tuple[float, float]:
        """Estimate the private model's score on so many rows, and that of ample rows with next to no noise."""
        assert self.settings.epsilon is not None
        variance = self.sites / max(self.sites - 1, 1) if self.shared else self.sites
        rho = rho_of(self.settings.epsilon, self.settings.delta) / variance
        private = self._expected(rows, rho)
        return private, max(private, self._expected(max(rows, AMPLE_ROWS), max(100 * rho, AMPLE_RHO)))

    def _expected(self, rows: int, rho: float) -> float:
        table, size, scores = self._made_up[0], min(rows, MOST_ROWS), []
        for seed in range(int(np.clip(MOST_ROWS // size, 1, MOST_REPEATS))):
            site = Rehearsal(np.ones(size), np.arange(size) < HELD_OUT_SHARE * size, rho, seed, rows / size)
            try:
                model = train(site, table.take(seed * size + np.arange(size))).model
            except BadInput:  # the noise hid the ranges that the codebook lacks
                return 0.5 if self._classes == 2 else 0.0
            assert model is not None
            test = rows_of(model.schema, table.take(np.arange(MOST_ROWS, len(table))))
            values, target = model.predictor.predict(model.schema, test)[0], targets_of(model.schema)[0]
            scores.append(self._score(values if self._classes else target.to_values(values)))
        return float(np.mean(scores))

    def rows_needed(self, rows: int) -> int | None:
        """Find about the fewest rows, above these, that keep the loss small. None if a thousand times do not."""
        for factor in (2, 4, 8, 16, 64, 1000):
            size = int(float(f"{rows * factor:.1g}"))  # to one significant digit
            private, nearly_exact = self.scores(size)
            if nearly_exact - private <= SMALL_LOSS:
                return size
        return None

    @property
    def _classes(self) -> int:
        """The number of the target's classes, or 0 for a number."""
        return len(training_columns(self.settings)[self.settings.target[0]].categories)

    @cached_property
    def _made_up(self) -> tuple[Table, AnyArray]:
        """The table and its test labels. The columns share a few factors, as real ones do, and some matter most."""
        generator, count = np.random.default_rng(0), MOST_ROWS + TEST_ROWS
        *features, (name, target) = training_columns(self.settings).items()
        outputs, columns = max(len(target.categories), 1), {}
        factors = generator.normal(size=(count, min(max(outputs - 1, 2), 8)))
        aims, scores = generator.normal(size=(factors.shape[1], outputs)), np.zeros((count, outputs))
        for rank, (column, entry) in enumerate(features):
            loadings = generator.normal(size=factors.shape[1])
            loadings *= COMMON**0.5 / np.linalg.norm(loadings)
            values: AnyArray = factors @ loadings + (1 - COMMON) ** 0.5 * generator.normal(size=count)
            if entry.categories:
                chances = np.cumsum(1 / np.arange(1, len(entry.categories) + 1))
                values = np.searchsorted(ndtri(chances[:-1] / chances[-1]), values)
            effects = (loadings @ aims + 0.3 * generator.normal(size=outputs)) / (1 + rank) ** 0.5
            scores += np.outer((values - values.mean()) / (values.std() + 1e-9), effects)
            columns[name_key(column)] = _column(entry, values).rename(column)
        scores *= STRENGTH / (scores.std(axis=0) + 1e-9)
        if outputs == 2:
            scores = scores * [0, 1] + [0, SECOND_CLASS]
        if outputs == 1:
            labels = _column(target, (scores[:, 0] / STRENGTH + generator.normal(size=count)) / 2**0.5)
            truth = labels.to_numpy()
        else:
            truth = (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
            labels = _column(target, truth)
        columns[name_key(name)] = labels.rename(name)
        settings = self.settings.model_copy(update={"group": None})
        return Table(pd.DataFrame(), settings, columns, np.arange(count), UNSTATED), truth[-TEST_ROWS:]

    def _score(self, values: Floats) -> float:
        truth = self._made_up[1]
        if not self._classes:
            return float(1 - np.mean((values[:, 0] - truth) ** 2) / truth.var())
        if self._classes > 2:
            return float(np.mean(values.argmax(axis=1) == truth))
        ranks = rankdata(values[:, 1])
        return float((ranks[truth == 1].mean() - (truth.sum() + 1) / 2) / (truth == 0).sum())


def _column(entry: Entry, values: AnyArray) -> Column:
    """Make a column from codes, or from standard normal values, of which the range spans eight deviations."""
    if entry.categories:
        return pd.Series(pd.Categorical.from_codes(values, pd.Index(entry.categories)))
    low, high = entry.range or (0, 100)
    numbers = pd.Series(low + (high - low) * (0.5 + values / 8).clip(0, 1))
    return (numbers * 86_400).round().astype("M8[s]") if entry.type == "date" else numbers
