"""Classes as an outcome."""
