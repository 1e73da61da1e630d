"""TabFedSL: a subset autoencoder's embedding, read by logistic regression. Only training needs PyTorch."""

from hedgerow.models.tabfedsl.predictor import TabFedSLPredictor

__all__ = ["TabFedSLPredictor"]
