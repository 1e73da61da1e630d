"""dSMUDC: one-vs-one classifiers of several targets, on rows that are uncertain.

Start at `fit/training.py`. `uncertainty` turns rows into Gaussians, `features` turns those into features, `pairs`
codes the classes, and `losses` has the expected losses.
Equation numbers are those of the paper that docs/smudc.md cites.
"""
