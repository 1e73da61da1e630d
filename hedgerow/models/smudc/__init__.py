"""The mathematics of dSMUDC. Equation numbers are those of the paper that docs/smudc.md cites."""

from hedgerow.models.smudc.predictor import SMUDCPredictor

__all__ = ["SMUDCPredictor"]
