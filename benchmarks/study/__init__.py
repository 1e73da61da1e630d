"""The cohort table, the curves and the coefficients, against pandas, lifelines and statsmodels on the pooled rows."""
