"""Regression with coefficients: the model's terms, one site's sums, the effects with their tests, and the warnings.

`jobs/estimate.py` takes the steps that put these together.
"""
