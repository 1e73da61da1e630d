"""The steps of D-sdRVFL that reach the network. `training.py` takes them in order."""

from hedgerow.models.rvfl.fit.few import fit_with_baselines, leads_baselines
from hedgerow.models.rvfl.fit.training import cost, fit

__all__ = ["cost", "fit", "fit_with_baselines", "leads_baselines"]
