"""The ridge regression's steps at one site."""

from hedgerow.models.linear.fit.ridge import cost, fit

__all__ = ["cost", "fit"]
