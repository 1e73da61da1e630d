"""How many rows the totals of a run give away, measured from what the sites summed."""
