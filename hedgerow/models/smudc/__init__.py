"""dSMUDC. Equation numbers are those of the paper that docs/smudc.md cites."""
