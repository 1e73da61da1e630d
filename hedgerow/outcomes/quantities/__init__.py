"""Numbers and counts. A prediction is a mean, and the two ends of its 90% interval."""
