"""Differential privacy: what it costs, and an audit of what it lets through."""
