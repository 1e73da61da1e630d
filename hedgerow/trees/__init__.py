"""Boosted trees that grow many at once, a level a round, from sums over the sites.

Start at `growing.py`, the only module here that reaches the network. `plan` sizes the trees and their noise, `tallies`
makes a site's terms, `boosting` takes a step from the totals, `splits` proposes and chooses the splits, and `forest` is
the fitted model.
"""
