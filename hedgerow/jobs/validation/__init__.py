"""Scores a model on rows whose labels it never saw, beside its baselines, and says whether joining was worth it.

`cross_validation` has the steps in their order, and the other modules have one step each.
"""
