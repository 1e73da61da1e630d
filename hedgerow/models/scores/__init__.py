"""Scores, intervals and paired comparisons, all computed from counts that sites can add up."""
