"""The mathematics and the fitted predictors."""
