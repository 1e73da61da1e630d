"""The methods, one folder each, and the trained model that wraps their predictors."""
