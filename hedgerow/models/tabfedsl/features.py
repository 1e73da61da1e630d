"""What the head reads: the embedding, the encoded columns, and a constant 1."""

import numpy as np

from hedgerow.data.encoding import Rows, clipped, indicators, input_names
from hedgerow.data.schema import Schema
from hedgerow.models.tabfedsl.encoder import SubsetEncoder
from hedgerow.records import AnyArray, Floats, Integers, Singles, record

MOST_FEATURES = 1024
MOST_PIECES = 128
ROWS_PER_PIECE = 200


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
        flags = len(input_names(schema)) - len(schema.numeric)
        gaps = np.array([len(column.knots) - 1 for column in schema.numeric], dtype=np.int64)
        most = min(max(schema.rows // ROWS_PER_PIECE, 2), MOST_PIECES)
        while most > 1 and np.minimum(gaps, most).sum() + flags > MOST_FEATURES:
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
            width=min(features, MOST_FEATURES),
        )

    def encode(self, schema: Schema, rows: Rows) -> Floats:
        ramps = (clipped(schema, rows)[:, self.columns] - self.starts) / (self.ends - self.starts)
        features = np.hstack([ramps.clip(0, 1, out=ramps), indicators(schema, rows)])
        if features.shape[1] == self.width:
            return features
        padded = np.pad(features * self.signs, [(0, 0), (0, -len(self.signs) % self.width)])
        folded: Floats = padded.reshape(len(rows), padded.shape[1] // self.width, self.width).sum(axis=1)
        return folded


@record(stored="HeadFeatures")
class HeadFeatures:
    """Either block may be absent."""

    encoder: SubsetEncoder | None
    pieces: ColumnPieces | None

    @property
    def embedding_width(self) -> int:
        return self.encoder.width if self.encoder else 0

    @property
    def width(self) -> int:
        return self.embedding_width + (self.pieces.width if self.pieces else 0) + 1

    def of(self, schema: Schema, rows: Rows) -> Singles:
        features = np.ones((len(rows), self.width), np.float32)
        if self.encoder:
            features[:, : self.embedding_width] = self.encoder.embed(schema, rows)
        if self.pieces:
            features[:, self.embedding_width : -1] = self.pieces.encode(schema, rows)
        return features
