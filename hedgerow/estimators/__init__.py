"""The methods as scikit-learn estimators. They run the embedded engine, as `hedgerow train` does."""

from hedgerow.estimators.classifiers import RVFLClassifier, SMUDCClassifier, TabFedSLClassifier
from hedgerow.estimators.glm import GLM
from hedgerow.estimators.regressors import RVFLRegressor, RVFLSurvival

__all__ = ["GLM", "RVFLClassifier", "RVFLRegressor", "RVFLSurvival", "SMUDCClassifier", "TabFedSLClassifier"]
