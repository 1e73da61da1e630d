"""The ridge regression's steps at one site."""

from hedgerow.models.linear.fit.ridge import cost, cost_of_ridge, fit, fit_ridge

__all__ = ["cost", "cost_of_ridge", "fit", "fit_ridge"]
