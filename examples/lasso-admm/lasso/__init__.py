"""A Lasso, solved by consensus ADMM on a ring."""
