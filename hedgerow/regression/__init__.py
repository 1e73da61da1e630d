"""What methods share in predicting numbers, counts and follow-up times: a linear fit, and prediction intervals."""
