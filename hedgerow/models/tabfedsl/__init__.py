"""TabFedSL: a subset autoencoder's embedding, read by logistic regression. Only training needs PyTorch."""
