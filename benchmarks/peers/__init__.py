"""What people would use instead of Hedgerow, and the cases on which all are compared."""
