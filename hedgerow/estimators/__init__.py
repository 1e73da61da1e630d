"""The methods as scikit-learn estimators. They run the embedded engine, as `hedgerow train` does."""

from hedgerow.estimators.classifiers import BoostingClassifier, RVFLClassifier, SMUDCClassifier, TabFedSLClassifier
from hedgerow.estimators.glm import GLM
from hedgerow.estimators.regressors import BoostingRegressor, BoostingSurvival, RVFLRegressor, RVFLSurvival
from hedgerow.estimators.studies import describe, evaluate

__all__ = [
    "GLM",
    "BoostingClassifier",
    "BoostingRegressor",
    "BoostingSurvival",
    "RVFLClassifier",
    "RVFLRegressor",
    "RVFLSurvival",
    "SMUDCClassifier",
    "TabFedSLClassifier",
    "describe",
    "evaluate",
]
