"""The mathematics of D-sdRVFL. Feature matrices here have one row per feature and one column per table row."""

from hedgerow.models.rvfl.predictor import RVFLPredictor

__all__ = ["RVFLPredictor"]
