"""Held-out loss against CatBoost, LightGBM and linear models on the pooled rows."""
