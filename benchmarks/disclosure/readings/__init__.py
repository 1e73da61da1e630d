"""The readings, one module for each kind of message."""
