"""Training and describing under differential privacy: from a codebook and noisy sums alone."""
