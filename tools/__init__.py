"""Scripts for working on Hedgerow."""
