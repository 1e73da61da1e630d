"""Boosted trees as a method of their own. `fit.py` has its steps, and `hedgerow/trees/` grows the trees."""
