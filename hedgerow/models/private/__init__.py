"""The model that a differentially private run trains."""
