"""TabFedSL: an encoder that learns from all the rows without their labels, and a logistic head that reads it.

Start at `fit/training.py`. `recipe` and `plan` size the run, `autoencoder` trains in PyTorch, `encoder` applies the
result in NumPy, and `head` has the head's features and losses. Only training needs PyTorch.
"""
