"""The labelling loop: `suggest`, `--chosen` and `predict --max-error`."""
