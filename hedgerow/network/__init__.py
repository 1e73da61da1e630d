"""Graphs, weights, hop rules and masks. No learning and no Flower."""
