"""Vector quantisation from sums over cells (eq 1, 13 and 14). No row is ever a centre."""

import numpy as np

from hedgerow.models.smudc.uncertainty import Readings
from hedgerow.storage.records import Floats, Integers, record

LEAST_VARIANCE = 0.05  # of the mean variance within cells: an input may be constant in all of them


def nearest(centres: Floats, values: Floats) -> Integers:
    """Each row's cell."""
    # Rounded, so that a tie goes to the same centre whichever way the sums behind the centres were rounded.
    return np.asarray(np.round((centres**2).sum(axis=1) - 2 * values @ centres.T, 7).argmin(axis=1))


def cell_sums(centres: Floats, readings: Readings) -> tuple[Floats, Floats, Floats]:
    """Each cell's count, sum and expected sum of squares."""
    members = (nearest(centres, readings.values) == np.arange(len(centres))[:, None]).astype(np.float64)
    return members.sum(axis=1), members @ readings.values, members @ (readings.values**2 + readings.variances)


@record(stored="Codebook")
class Codebook:
    """Each cell's centre, its variances and its count of rows."""

    centres: Floats
    variances: Floats
    counts: Floats

    @staticmethod
    def from_sums(counts: Floats, sums: Floats, squares: Floats) -> "Codebook":
        """One step of Lloyd's algorithm."""
        rows = np.maximum(counts, 1)[:, None]
        centres = sums / rows
        return Codebook(centres, np.maximum(squares / rows - centres**2, 0), counts)

    def shrunk(self, pseudo_rows: float, roundness: float) -> "Codebook":
        """Draw each cell's variances towards those of all cells, and those by `roundness` towards their own mean."""
        counts = self.counts[:, None]
        pooled = (counts * self.variances).sum(axis=0) / max(counts.sum() - len(counts), 1)
        level = max(pooled.mean(), 1e-3)
        pooled = (1 - roundness) * pooled + (roundness + LEAST_VARIANCE) * level
        variances = (counts * self.variances + pseudo_rows * pooled) / (counts + pseudo_rows)
        return Codebook(self.centres, variances, self.counts)

    def split(self, wanted: int, least_rows: int, rng: np.random.Generator) -> Floats:
        """The centres, with new ones beside those of the most scattered cells that have rows to spare."""
        scatter = np.round(self.counts * self.variances.sum(axis=1), 6)
        parts, centres = np.ones(len(scatter)), list(self.centres)
        while len(centres) < wanted:
            gain = scatter / parts**2 * (self.counts >= least_rows * (parts + 1))
            if gain.max() <= 0:
                break
            cell = gain.argmax()
            parts[cell] += 1
            deviations = np.sqrt(np.round(self.variances[cell], 9))
            centres.append(self.centres[cell] + 0.1 * deviations * rng.standard_normal(len(deviations)))
        return np.array(centres)
