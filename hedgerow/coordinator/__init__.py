"""The coordinator's side of a run, which knows no method. Start with `run`, and then `rounds`."""
