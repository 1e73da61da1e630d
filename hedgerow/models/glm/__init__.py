"""Generalised linear models: regression with coefficients, and the ridge regression that is the methods' baseline."""
