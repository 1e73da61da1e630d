"""The peers, which see the pooled rows. Each is tuned on folds of its training rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

from benchmarks.log_loss.tables import Study

Floats = NDArray[np.float64]

PENALTIES = (300, 100, 30, 10, 3, 1, 0.1, 0.01)
MOST_TREES, PATIENCE = 1000, 40


def loss(test: Study, predicted: Floats) -> float:
    """The log-loss of classes, the squared error of numbers, or the Poisson deviance of counts."""
    if test.outcome == "classes":
        return float(log_loss(test.frame["y"], predicted, labels=range(predicted.shape[1])))
    measure = mean_poisson_deviance if test.outcome == "count" else mean_squared_error
    return float(measure(test.frame["y"], predicted))


def linear(training: Study, test: Study, seed: int) -> Floats:
    """A ridge regression, refitted to all the training rows at the best penalty."""
    losses = [
        [loss(scored, predicted) for predicted in _ridge_path(fitted, scored, PENALTIES)]
        for fitted, scored in training.splits(seed)
    ]
    return _ridge_path(training, test, [PENALTIES[np.sum(losses, axis=0).argmin()]])[0]


def lightgbm(training: Study, test: Study, seed: int) -> Floats:
    """LightGBM, refitted to all the training rows with as many trees as early stopping found."""
    import lightgbm as lgb

    def new(trees: int) -> Any:
        options = {"n_estimators": trees, "learning_rate": 0.05, "random_state": seed, "n_jobs": 1, "verbose": -1}
        options |= {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
        if training.outcome == "classes":
            return lgb.LGBMClassifier(**options)
        return lgb.LGBMRegressor(objective="poisson" if training.outcome == "count" else "l2", **options)

    def read(study: Study) -> pd.DataFrame:
        words = training.features.select_dtypes(exclude="number")
        kinds = {name: pd.CategoricalDtype(column.dropna().unique()) for name, column in words.items()}
        features = study.features.assign(**{n: study.frame[n].where(study.frame[n].isin(words[n])) for n in kinds})
        return features.astype(kinds).set_axis(range(features.shape[1]), axis=1)

    sizes = []
    for fitted, scored in training.splits(seed):
        stopping = {
            "eval_set": [(read(scored), scored.frame["y"])],
            "callbacks": [lgb.early_stopping(PATIENCE, verbose=False)],
        }
        sizes.append(new(MOST_TREES).fit(read(fitted), fitted.frame["y"], **stopping).best_iteration_)
    return _predict(new(round(np.mean(sizes))).fit(read(training), training.frame["y"]), read(test))


def catboost(training: Study, test: Study, seed: int) -> Floats:
    """CatBoost with its own defaults, which choose the learning rate for a thousand trees by the table's size."""
    import catboost as cb

    words = list(training.features.select_dtypes(exclude="number"))
    options = {
        "cat_features": words,
        "random_seed": seed,
        "thread_count": 1,
        "verbose": 0,
        "allow_writing_files": False,
    }
    if training.outcome == "classes":
        model = cb.CatBoostClassifier(**options)
    else:
        model = cb.CatBoostRegressor(loss_function="Poisson" if training.outcome == "count" else "RMSE", **options)
    blanks = dict.fromkeys(words, "")
    return _predict(model.fit(training.features.fillna(blanks), training.frame["y"]), test.features.fillna(blanks))


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm, "Linear": linear}


def _predict(model: Any, inputs: Any) -> Floats:
    return np.asarray(getattr(model, "predict_proba", model.predict)(inputs))


def _ridge_path(training: Study, test: Study, penalties: Any) -> list[Floats]:
    inputs, unseen = encoded(training.frame, test.frame, fill=True)
    found, logistic = [], LogisticRegression(max_iter=500, warm_start=True)
    for penalty in penalties:
        models = {
            "classes": logistic.set_params(C=1 / penalty),
            "number": Ridge(penalty),
            "count": PoissonRegressor(alpha=penalty / len(inputs), max_iter=500),
        }
        found.append(_predict(models[training.outcome].fit(inputs, training.frame["y"]), unseen))
    return found


def encoded(training: pd.DataFrame, test: pd.DataFrame, fill: bool) -> tuple[Floats, Floats]:
    """One-hot categories and standardised numbers. With `fill`, a missing number is the mean, and gets a flag."""
    both = Study(pd.concat([training, test])).features
    numbers = both.select_dtypes("number")
    seen = numbers[: len(training)]
    scaled = (numbers - seen.mean()) / seen.std().replace(0, 1)
    parts = [scaled.fillna(0), scaled.isna().loc[:, seen.isna().any()]] if fill else [scaled.loc[:, seen.count() > 0]]
    parts += [pd.get_dummies(column, dummy_na=True) for _, column in both.drop(columns=numbers.columns).items()]
    matrix = np.hstack([part.to_numpy(float) for part in parts])
    return matrix[: len(training)], matrix[len(training) :]
