"""The jobs of a run with `epsilon`: training, describing, and forecasting what the noise will cost."""
