"""Boosted trees that grow many at once, a level a round, from sums over the sites.

Start at `growing.py`, the only module here that reaches the network. `plan` sizes the trees and their noise, `residuals`
makes what a row adds to a tally, `splits` proposes and chooses the splits, and `forest` is the fitted model.
"""
