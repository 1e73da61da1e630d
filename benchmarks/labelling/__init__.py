"""Few labels: what unlabelled rows add, the learning curve, `suggest`, `--chosen` and `predict --max-error`."""
