"""The logistic head: its features, the basis in which it is solved, and its terms, which add over rows and sites.

Scores have the shape (problems, outputs, rows). Two classes have one output, the log-odds of the second, and more
classes have one each, so that a penalty means what 1 / C does in scikit-learn's `LogisticRegression`.
"""

import numpy as np

from hedgerow.data.encoding import Rows, clipped, indicators, input_names
from hedgerow.data.schema import Schema
from hedgerow.models.tabfedsl.encoder import SubsetEncoder
from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import class_family, log_probabilities
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, Singles, record

MOST_FEATURES = 1024
MOST_PIECES = 128
ROWS_PER_PIECE = 200
# 1 comes first, so that it wins when there are no validation rows.
SHARPENINGS = np.array([1.0, 0.5, 0.65, 0.8, 1.25, 1.55, 2.0])


@record(stored="ColumnPieces")
class ColumnPieces:
    """Each number as ramps from 0 to 1 between quantiles of its column, then the indicators.

    Piece i ramps over numeric column `columns[i]` from `starts[i]` to `ends[i]` (Gorishniy et al., 2022). A table too
    wide for the head is folded: its features are added into `width` sums, each with its random sign.
    """

    columns: Integers
    starts: Floats
    ends: Floats
    signs: AnyArray
    width: int

    @staticmethod
    def of(schema: Schema, seed: int) -> "ColumnPieces":
        """Cuts each number at its quantiles, as finely as the rows and the room for features allow."""
        flags = len(input_names(schema)) - len(schema.numeric)
        room = min(MOST_FEATURES, ((schema.most_features or 4 * MOST_FEATURES) - 1) // 2)
        gaps = np.array([len(column.knots) - 1 for column in schema.numeric], dtype=np.int64)
        most = min(max(schema.rows // ROWS_PER_PIECE, 2), MOST_PIECES)
        while most > 1 and np.minimum(gaps, most).sum() + flags > room:
            most -= 1
        counts = np.minimum(gaps, most)
        edges = [
            column.knots[np.linspace(0, len(column.knots) - 1, count + 1).round().astype(int)]
            for column, count in zip(schema.numeric, counts, strict=True)
        ]
        features = int(counts.sum()) + flags
        return ColumnPieces(
            columns=np.repeat(np.arange(len(edges)), counts),
            starts=np.array([start for own in edges for start in own[:-1]]),
            ends=np.array([end for own in edges for end in own[1:]]),
            signs=np.random.default_rng(seed).choice(np.array([-1, 1], np.int8), features),
            width=min(features, room),
        )

    def encode(self, schema: Schema, rows: Rows) -> Floats:
        """The rows' ramps and indicators, as (rows, width)."""
        ramps = (clipped(schema, rows)[:, self.columns] - self.starts) / (self.ends - self.starts)
        features = np.hstack([ramps.clip(0, 1, out=ramps), indicators(schema, rows)])
        if features.shape[1] == self.width:
            return features
        padded = np.pad(features * self.signs, [(0, 0), (0, -len(self.signs) % self.width)])
        return np.asarray(padded.reshape(len(rows), padded.shape[1] // self.width, self.width).sum(axis=1))


@record(stored="HeadFeatures")
class HeadFeatures:
    """What the head reads: the embedding, the columns' pieces and a constant. Either block may be absent."""

    encoder: SubsetEncoder | None
    pieces: ColumnPieces | None

    @property
    def embedding_width(self) -> int:
        """How many of the features are the embedding."""
        return self.encoder.width if self.encoder else 0

    @property
    def width(self) -> int:
        """How many features there are, with the constant."""
        return self.embedding_width + (self.pieces.width if self.pieces else 0) + 1

    def of(self, schema: Schema, rows: Rows) -> Singles:
        """The rows' features, as (rows, width)."""
        features = np.ones((len(rows), self.width), np.float32)
        if self.encoder:
            features[:, : self.embedding_width] = self.encoder.embed(schema, rows)
        if self.pieces:
            features[:, self.embedding_width : -1] = self.pieces.encode(schema, rows)
        return features

    def varying(self, schema: Schema, rows: Rows) -> Floats:
        """The rows' features without the constant, in double precision."""
        return self.of(schema, rows)[:, :-1].astype(np.float64)


@record
class HeadBasis:
    """`axes @ u` turns weights `u` in this basis into weights on the features. `spectrum` is each axis's mean square.

    The last feature is the constant 1, and the last axis is the intercept at the features' mean.
    """

    axes: Floats
    spectrum: Floats

    @staticmethod
    def of(gram: Floats, embedding_width: int, embedding_share: float) -> "HeadBasis":
        """From the summed Gram matrix of features whose first `embedding_width` are the embedding.

        Each block is scaled as a whole, so that the total variance is 1 and the embedding has its share of that.
        Scaling each feature would blow up the ones that are nearly constant.
        """
        moments = gram / max(gram[-1, -1], 1)
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - np.outer(mean, mean)
        scales = np.zeros(len(mean))
        blocks = slice(embedding_width), slice(embedding_width, None)
        for block, share in zip(blocks, (embedding_share, 1 - embedding_share), strict=True):
            variance = covariance.diagonal()[block].sum()
            if variance > 1e-9 * np.square(mean[block]).sum():
                scales[block] = np.sqrt(share / variance)
        spectrum, vectors = np.linalg.eigh(covariance * np.outer(scales, scales))
        axes = np.eye(len(gram))
        axes[:-1, :-1] = scales[:, None] * vectors
        axes[-1, :-1] = -mean @ axes[:-1, :-1]
        return HeadBasis(axes, np.append(np.maximum(spectrum, 0), 1))


@record
class FittedHead:
    """One target's weights in one fit, with the penalty and the embedding's share that were chosen."""

    weights: Floats
    penalty: float
    embedding_share: float


def scores_of(weights: AnyArray, features: AnyArray) -> AnyArray:
    """Weights of shape (problems, outputs, features) applied in one product."""
    flat: AnyArray = weights.reshape(-1, weights.shape[2]).astype(features.dtype) @ features.T
    return flat.reshape(*weights.shape[:2], len(features))


def logistic_terms(weights: Floats, features: AnyArray, labels: Integers, counted: Booleans) -> Loss:
    """Each problem's loss, its gradient by the weights and each output's curvature, summed over its `counted` rows."""
    problems, outputs, _ = weights.shape
    loss = class_family(outputs).loss(scores_of(weights, features), labels).weighted(counted[:, None])
    gradient = (loss.gradient.reshape(problems * outputs, len(labels)) @ features).reshape(weights.shape)
    value = loss.value.sum(axis=(1, 2), dtype=np.float64)
    return Loss(value, gradient.astype(np.float64), loss.curvature.sum(axis=2, dtype=np.float64))


def validation_losses(weights: Floats, features: AnyArray, labels: Integers, scored: Booleans, doubt: float) -> Floats:
    """The summed log-loss, as (problems, SHARPENINGS), of scores multiplied by each sharpening.

    A share `doubt` of each label is spread over all classes, as in Platt scaling, so that a few rows that happen to
    be separable do not ask for certainty.
    """
    scores, rows = scores_of(weights, features), np.arange(len(labels))
    losses = []
    for sharpening in SHARPENINGS:
        logs = log_probabilities(scores * float(sharpening))
        smoothed = (1 - doubt) * logs[:, labels, rows] + doubt * logs.mean(axis=1)
        losses.append(-(smoothed * scored).sum(axis=1, dtype=np.float64))
    return np.stack(losses, axis=1)
