"""The steps of TabFedSL that reach the network. `training.py` takes them in order."""

from hedgerow.models.tabfedsl.fit.training import cost, fit

__all__ = ["cost", "fit"]
