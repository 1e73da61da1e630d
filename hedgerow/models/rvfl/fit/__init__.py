"""The steps of D-sdRVFL that reach the network. `training.py` takes them in order."""

from hedgerow.models.rvfl.fit.training import cost, fit

__all__ = ["cost", "fit"]
