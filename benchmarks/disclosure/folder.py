"""What a partner can read with no message at all, from the run folder and its own rows.

A fitted model is where the summed gradient vanishes, and a cohort table is itself a set of sums. So a partner who
subtracts its own rows from either has sums over the other sites' rows alone.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from benchmarks.disclosure.reading import OUTCOMES, Sums
from benchmarks.disclosure.readings import glm
from benchmarks.disclosure.runs import SCORE, TARGET, Run
from hedgerow.data.encoding import standardise

QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Give a table's standardised numbers, and flags for its categories and its missing cells."""
    numbers = frame.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / (numbers.std() + 1e-9)).clip(-4, 4).fillna(0)
    flags = [pd.get_dummies(frame[name]) for name in frame if name not in numbers]
    return pd.concat([scaled, numbers.isna(), *flags], axis=1).to_numpy(float)


def scores_by_own_rows(run: Run) -> np.ndarray:
    """Give each known row's log odds by a logistic regression on the reader's own labels, with no run at all."""
    outcomes = run.labelled[TARGET]
    if outcomes.nunique() < 2:
        return np.full(len(run.known), logit((outcomes.sum() + 1) / (len(outcomes) + 2)))
    numbers = as_numbers(pd.concat([run.known, run.labelled.drop(columns=TARGET)]))
    fitted = LogisticRegression(C=0.05).fit(numbers[len(run.known) :], outcomes)
    return np.asarray(fitted.decision_function(numbers[: len(run.known)]))


def published_scores(run: Run) -> np.ndarray:
    """Give each known row's log odds by the published model. That of a cohort table is naive Bayes on its figures."""
    if run.case.job == "score":
        return np.asarray(logit(run.known[SCORE].to_numpy().clip(1e-4, 1 - 1e-4)))
    return _naive_bayes(run) if run.result.model is None else _log_odds(run, run.rows)


def totals(run: Run, published: np.ndarray) -> list[list[Sums]]:
    """Give the sums over the other sites' rows that follow from the folder, in sets that are read separately."""
    if run.case.job == "score":  # Its folder has only scores, which the reading of the messages covers.
        return []
    if run.result.model is None:
        return [_of_table(run, QUARTILES), _of_table(run, {})]
    if run.case.job == "glm":
        return [[glm.of_estimates(run)]]
    schema, own = run.result.model.schema, run.encoded(run.labelled)
    residuals = run.labelled[TARGET].to_numpy() - expit(_log_odds(run, own))
    inputs, own_inputs = standardise(schema, run.rows), standardise(schema, own)
    centred = inputs - inputs.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + 0.05 * len(inputs) * np.eye(inputs.shape[1]), centred.T @ published)
    found = _at_minimum(inputs, own_inputs, slopes, np.zeros(len(slopes), int), published, residuals)
    predictor = run.result.model.predictor
    if hasattr(predictor, "network"):
        network, weights = predictor.network, predictor.blends[0].score.weights[:-1]
        sizes = [network.backbone.link_size, network.backbone.code_size, len(network.features.waves)]
        blocks = np.searchsorted(np.cumsum(sizes), np.arange(len(weights)), "right")
        found += _at_minimum(network(schema, run.rows), network(schema, own), weights, blocks, published, residuals)
    return found


def _log_odds(run: Run, rows: np.ndarray) -> np.ndarray:
    model = run.result.model
    return np.asarray(logit(model.predictor.predict(model.schema, rows)[0][:, 1].clip(1e-4, 1 - 1e-4)))


def _at_minimum(
    features: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    blocks: np.ndarray,
    scores: np.ndarray,
    residuals: np.ndarray,
) -> list[list[Sums]]:
    """At a ridge regression's minimum, the residuals times the features add up to the penalties times the weights.

    The penalties are not published. The reader guesses one for each block from its weights, and also tries none.
    """
    centre = features.mean(axis=0)
    penalties = (np.bincount(blocks) / (np.bincount(blocks, weights**2) + 1e-6))[blocks]
    noise = np.minimum(penalties, len(features) * features.var(axis=0)) / 4
    of_own, factors = residuals @ (own - centre), OUTCOMES - expit(scores)
    return [[Sums(features - centre, factors, pull - of_own, noise)] for pull in (penalties * weights, 0)]


def _figures(run: Run) -> dict[tuple[int, str], pd.Series]:
    """The figures of `cohort.csv` for each outcome and column, by their level and statistic."""
    table = pd.read_csv(run.folder / "cohort.csv", dtype=str).fillna({"level": ""})
    table = table[table["group"].isin(["0", "1"]) & table["column"].isin(run.known.columns)]
    table = table.assign(value=pd.to_numeric(table["value"], errors="coerce")).dropna(subset="value")
    groups = table.set_index(["level", "statistic"]).groupby(["group", "column"])["value"]
    return {(int(group), column): own for (group, column), own in groups}


def _is_level(column: pd.Series, level: str) -> np.ndarray:
    return np.asarray(column == (pd.to_numeric(level, errors="coerce") if column.dtype.kind in "iuf" else level))


def _naive_bayes(run: Run) -> np.ndarray:
    figures, scores = _figures(run), np.zeros(len(run.known))
    for name, column in run.known.items():
        both = [figures.get((outcome, name), pd.Series()) for outcome in (0, 1)]
        if not all(("", "count") in own.index for own in both):
            continue
        rows = [own["", "count"] + own.get(("", "missing"), 1) + 1 for own in both]
        cells = {key: _is_level(column, key[0]) for own in both for key in own.index if key[0] and key[1] == "count"}
        for key, holds in (cells | {("", "missing"): column.isna().to_numpy()}).items():
            without, with_event = ((own.get(key, 1) + 0.5) / size for own, size in zip(both, rows, strict=True))
            scores += holds * np.log(with_event / without)
        if len(cells) == 0 and all(("", "sd") in own.index for own in both):
            spread = np.sqrt(np.mean([own["", "sd"] ** 2 for own in both])) + 1e-9
            without, with_event = (norm.logpdf(column, own["", "mean"], spread) for own in both)
            scores += np.nan_to_num(with_event - without)
    return scores


def _of_table(run: Run, quartiles: dict[str, float]) -> list[Sums]:
    """Each published figure is a sum over one outcome's rows, with the error of its rounding."""
    everyone = pd.concat([run.known, run.labelled], ignore_index=True)
    rounding, found = (run.result.cohort.rounded_to**2 - 1) / 12, []
    decimals = {
        (cell.group, cell.column): cell.decimals for cell in run.result.cohort.cells if cell.statistic == "mean"
    }
    for (outcome, name), own in _figures(run).items():
        column, entries = everyone[name], []
        for (level, statistic), value in own.items():
            if statistic in ("count", "missing"):
                holds = _is_level(column, level) if level else column.isna() == (statistic == "missing")
                entries.append((holds, value, rounding))
            elif statistic in quartiles and ("", "count") in own.index:
                share, rows = quartiles[statistic], own["", "count"]
                below = (column < value) + (column == value) / 2 - share * column.notna()
                entries.append((below, 0, rounding + 1 + (rows * (column == value).mean()) ** 2 / 12))
            elif statistic == "sd" and value and {("", "mean"), ("", "count")} <= set(own.index):
                scaled, rows = (column - own["", "mean"]) / value, own["", "count"]
                error = (rows * _last_digit(value, decimals.get((str(outcome), name))) / value) ** 2 / 12
                entries += [(scaled.fillna(0), 0, error), ((scaled**2 - 1).fillna(0), -1, 4 * error)]
        features, values, noise = (np.array(each, float) for each in zip(*entries, strict=True))
        of_own = features[:, len(run.known) :] @ (run.labelled[TARGET] == outcome)
        found.append(Sums(features[:, : len(run.known)].T, outcome == OUTCOMES, values - of_own, noise))
    return found


def _last_digit(value: float, decimals: int | None) -> float:
    return 10.0 ** -(len(f"{value:.10f}".rstrip("0").partition(".")[2]) if decimals is None else decimals)
