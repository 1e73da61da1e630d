"""One model from tables that cannot be pooled."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"
__all__ = [
    "GLM",
    "BadInput",
    "BoostingClassifier",
    "BoostingRegressor",
    "BoostingSurvival",
    "RVFLClassifier",
    "RVFLRegressor",
    "RVFLSurvival",
    "RunFailed",
    "SMUDCClassifier",
    "TabFedSLClassifier",
    "describe",
    "evaluate",
    "load",
]

_HOMES = {"BadInput": "errors", "RunFailed": "errors", "load": "run_folder"}


def __getattr__(name: str) -> Any:
    # Lazy, because every command and service imports this package, and few need scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module 'hedgerow' has no attribute {name!r}")
    return getattr(import_module(f"hedgerow.{_HOMES.get(name, 'estimators')}"), name)
