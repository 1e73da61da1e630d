"""What the head reads: the embedding, the columns cut into pieces, and the row's neighbourhood."""

import numpy as np

from hedgerow.data.encoding import Rows, clipped, indicators, input_names
from hedgerow.data.schema import Schema
from hedgerow.models.tabfedsl.encoder import SubsetEncoder
from hedgerow.models.tabfedsl.neighbourhoods import Neighbourhoods
from hedgerow.storage.records import AnyArray, Floats, Integers, Singles, record

MOST_FEATURES = 1024
MOST_PIECES = 128
ROWS_PER_PIECE = 200
MADE_UP_ROWS, EMBEDDING_SPREAD = 256, 0.5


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
    """What the head reads: the embedding, the columns' pieces, the neighbourhood and a constant. Any may be absent."""

    encoder: SubsetEncoder | None
    pieces: ColumnPieces | None
    neighbourhoods: Neighbourhoods | None = None

    @property
    def embedding_width(self) -> int:
        """How many of the features are the embedding."""
        return self.encoder.width if self.encoder else 0

    @property
    def blocks(self) -> tuple[int, ...]:
        """The width of each block that it has."""
        return tuple(block.width for block in (self.encoder, self.pieces, self.neighbourhoods) if block)

    @property
    def width(self) -> int:
        """How many features there are, with the constant."""
        return sum(self.blocks) + 1

    def of(self, schema: Schema, rows: Rows) -> Singles:
        """The rows' features, as (rows, width)."""
        embedding = [self.encoder.embed(schema, rows)] if self.encoder else []
        others = [block.encode(schema, rows) for block in (self.pieces, self.neighbourhoods) if block]
        return np.hstack([*embedding, *others, np.ones((len(rows), 1))], dtype=np.float32)

    def varying(self, schema: Schema, rows: Rows) -> Floats:
        """The rows' features without the constant, in double precision."""
        return self.of(schema, rows)[:, :-1].astype(np.float64)

    def units(self, schema: Schema, seed: int) -> tuple[Floats, Floats]:
        """A centre and a spread for each varying feature, which make the embedding about as large as the pieces.

        They come from made-up rows. The embedding has one spread, since a unit that hardly varies must stay small.
        """
        centres, spreads = np.zeros(self.width - 1), np.ones(self.width - 1)
        if self.encoder:
            embedding = self.encoder.embed(schema, made_up_rows(schema, seed)).astype(np.float64)
            centres[: self.embedding_width] = embedding.mean(axis=0)
            spreads[: self.embedding_width] = np.sqrt(embedding.var(axis=0).mean() + 1e-12) / EMBEDDING_SPREAD
        return centres, spreads


def made_up_rows(schema: Schema, seed: int) -> Rows:
    """Rows in which each column follows its agreed distribution."""
    ranks = np.random.default_rng(seed).random((MADE_UP_ROWS, len(schema.numeric) + len(schema.categorical)))
    numbers, codes = np.hsplit(ranks, [len(schema.numeric)])
    for values, number in zip(numbers.T, schema.numeric, strict=True):
        values[:] = np.interp(values, number.ranks, number.knots)
    for values, category in zip(codes.T, schema.categorical, strict=True):
        values[:] = np.searchsorted(np.cumsum(category.counts)[:-1], values * category.counts.sum())
    return Rows(numbers, codes.astype(np.int32))
