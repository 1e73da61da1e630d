"""Ridge regression on the standardised columns: every method's baseline, and `glm` when it only predicts."""
