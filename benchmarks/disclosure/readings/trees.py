"""The tallies of boosted trees. Each is a sum of residuals over rows that any site can describe."""

import numpy as np
from scipy.sparse import hstack

from benchmarks.disclosure.reading import Reading, Sums
from benchmarks.disclosure.runs import Run
from hedgerow.trees.forest import bins_of, membership
from hedgerow.trees.splits import Placing
from hedgerow.trees.tallies import Block, OwnRows

ROUNDING = 1e-9


def _tallies(run: Run) -> list[Sums]:
    """Tallies of the very same rows are averaged, since on a small table most rounds try the same few cuts."""
    rounds = list(zip(run.recording.tagged("split tallies"), run.recording.tagged("leaf tallies"), strict=True))
    if not rounds:
        return []
    bins, blocks, entries = bins_of(run.result.model.schema, run.rows), {}, {}
    for of_cells, of_leaves in rounds:
        calls = of_cells.arguments("tallies")
        own, question = calls[run.reader]
        learning = [sum(len(block.bins) for block in (*rows._searched, *rows._others)) for rows, _ in calls.values()]
        chances = np.full(len(bins), sum(learning[: run.reader]) / run.labels)
        if run.case.job == "leave-site-out":
            chances = (np.array(learning[: run.reader]) / [(own >= 0).sum() for own in run.places[:-1]])[run.homes]
        block = blocks.setdefault(id(own), Block(bins, np.zeros(0), np.zeros(0)))
        (_, leaves), nodes = block.advance(question), len(question.steps)
        placing, residuals = Placing(question.trial, nodes), []
        for outcome in (0, 1):
            loss = question.guard.loss(block.scores.T, np.full(len(bins), outcome))
            limits = np.maximum(loss.curvature, question.weight_limit) / question.weight_limit * question.residual_limit
            residuals.append(np.clip(-loss.gradient / limits, -1, 1)[0] * chances)
        in_cells = membership(placing(bins, leaves), placing.size)[:, : question.trial.size]
        holds = hstack([in_cells, membership(leaves, nodes)[:, question.leaves]]).T.toarray() > 0
        exchanges = [of_cells] * in_cells.shape[1] + [of_leaves] * len(question.leaves)
        totals = np.concatenate([(each.total - each.terms[run.reader])[:, 1] for each in (of_cells, of_leaves)])
        factors = np.array(residuals)
        for rows, total, exchange in zip(holds, totals, exchanges, strict=True):
            precision = 1 / (run.noise_left * exchange.release.noise**2 + ROUNDING)
            entry = entries.setdefault(np.packbits(rows).tobytes(), [rows, 0.0, 0.0, 0.0])
            entry[1:] = entry[1] + precision * factors, entry[2] + precision * total, entry[3] + precision
    return [
        Sums(rows[:, None], factors / precision, np.array([total / precision]), 1 / precision)
        for rows, factors, total, precision in entries.values()
        if rows.any()
    ]


READINGS = [Reading("the trees' tallies", _tallies, [(OwnRows, "tallies")])]
