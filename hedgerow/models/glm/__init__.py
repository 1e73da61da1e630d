"""Generalised linear models: a ridge regression for each kind of outcome, and the baseline of the other methods."""
