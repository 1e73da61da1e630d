"""Generalised linear models: ridge logistic regression, which is also the baseline of the other methods."""
