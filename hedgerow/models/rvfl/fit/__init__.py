"""The steps of D-sdRVFL that reach the network. `training.py` takes them in order."""

from hedgerow.models.rvfl.cost import cost
from hedgerow.models.rvfl.fit.training import fit

__all__ = ["cost", "fit"]
