"""Regression across sites: terms and their matrix, the one Newton fit, prediction intervals, and estimates."""
