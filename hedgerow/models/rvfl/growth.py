"""Growing rules: give each parent the one further condition that best explains the current residuals."""

import numpy as np

from hedgerow.models.rvfl import rules as logic
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs
from hedgerow.records import Floats, Singles, record

FINE_BINS = 64
PARENTS = 96
CANDIDATES = 384
RANDOM_PARENTS = 0.25
LEAST_SURPRISE = 6.0
SHORTENED, FLIPPED = 0.25, 0.2


@record
class Trial:
    """Every parent is tried with every condition. A parent judges by its own random `contrast` of the classes."""

    parents: Singles
    contrasts: Floats
    conditions: Singles

    def tally(self, inputs: Singles, residuals: Floats) -> Floats:
        """Sums of rows and of residuals in each parent: under each condition, then in all. Last come their squares."""
        inside = logic.evaluate(self.parents, inputs).astype(np.float64)
        contrasted = self.contrasts @ residuals.T
        weighted = inside * contrasted
        sides = np.vstack([logic.holds(self.conditions, inputs), np.ones(inputs.shape[1])])
        squares = np.stack([(contrasted**2).sum(axis=1), (weighted * contrasted).sum(axis=1)])
        return np.concatenate([np.stack([inside @ sides.T, weighted @ sides.T]), squares[..., None]], axis=2)

    def children(self, total: Floats, rows: float, draws: Draws) -> tuple[Singles, Floats]:
        """Both halves of each parent's best split, with its chi-squared statistic, unless that is small."""
        if not len(self.conditions):
            return logic.NO_RULES, np.zeros(0)
        (counts, sums), (count, residual), (squares, own_squares) = total[..., :-2], total[..., -2:-1], total[..., -1:]
        count, overall = count + 1e-6, squares / rows + 1e-6
        # Half the parent's own noise and half everyone's, since a small parent's own is a poor estimate.
        noise = (overall + np.maximum(own_squares - residual**2 / count + 2 * overall, 0) / (count + 2)) / 2
        surprise = (sums - counts * residual / count) ** 2 / (counts * (1 - counts / count) + 1) / noise
        surprise *= draws.jitter(surprise.size).reshape(surprise.shape)
        best, found = surprise.argmax(axis=1), surprise.max(axis=1) > LEAST_SURPRISE
        children = np.concatenate([self.parents[found]] * 2)
        children[:, -1] = np.concatenate([self.conditions[best[found]], logic.negated(self.conditions[best[found]])])
        return logic.tidied(children), np.tile(surprise.max(axis=1)[found], 2)


def plan_trial(
    inputs: Inputs, rules: Singles, promise: Floats, importance: Floats, classes: int, draws: Draws
) -> Trial:
    """Parents are promising rules, some with a condition dropped or negated, and some short random ones."""
    heirs = int(PARENTS * (1 - RANDOM_PARENTS)) if len(rules) else 0
    depths = np.arange(PARENTS - heirs) % 2 + 1
    depths[:4] = 0
    fresh = logic.random_rules(inputs, FINE_BINS, depths, importance, draws / "fresh")
    parents = np.concatenate([_varied(rules, promise, heirs, draws / "heirs"), fresh])
    contrasts = (draws / "contrasts").normal(PARENTS, [str(number) for number in range(classes)])
    conditions = logic.random_conditions(inputs, FINE_BINS, CANDIDATES, importance, draws / "conditions")
    rising = np.column_stack([conditions[:, 0], np.sort(conditions[:, 1:], axis=1)])
    conditions = np.unique(rising[rising[:, 1] < rising[:, 2]], axis=0)
    return Trial(parents, contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True), conditions)


def _varied(rules: Singles, promise: Floats, count: int, draws: Draws) -> Singles:
    """A sample by promise. Dropping a condition lets a better one replace it, and makes room in a full rule."""
    if not count:
        return logic.NO_RULES
    pick, place, change = draws.uniform(count, ["pick", "place", "change"]).T
    parents = rules[np.searchsorted(np.cumsum(promise)[:-1], pick * promise.sum())]
    depths = logic.depths_of(parents)
    chosen = np.arange(count), (place * depths).astype(np.int64)
    conditions = np.where(change[:, None] > 1 - FLIPPED, logic.negated(parents[chosen]), parents[chosen])
    parents[chosen] = conditions * ((change > SHORTENED) & (depths < logic.DEPTH))[:, None]
    return logic.tidied(parents)


def next_generation(
    rules: Singles, promise: Floats, children: Singles, surprise: Floats, count: int, draws: Draws
) -> tuple[Singles, Floats]:
    """The `count` most promising distinct rules. Children, not yet judged, start at twice the others' mean promise."""
    scale = 2 * (promise.mean() if len(rules) else 1) / (surprise.mean() if len(children) else 1)
    rules, first = np.unique(np.concatenate([rules, children]), axis=0, return_index=True)
    promise = (np.concatenate([promise, scale * surprise])[first] + 1e-6) * draws.jitter(len(rules))
    best = np.sort(np.argsort(-promise)[:count])
    return rules[best], promise[best]
