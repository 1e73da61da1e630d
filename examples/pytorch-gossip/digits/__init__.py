"""A PyTorch model, trained by gossip on a ring."""
