"""The steps of dSMUDC that reach the network. `training.py` takes them in order."""

from hedgerow.models.smudc.fit.cost import cost
from hedgerow.models.smudc.fit.training import fit

__all__ = ["cost", "fit"]
