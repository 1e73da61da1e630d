"""The ways in which sites count categories, numbers and follow-up times together, without sending a row."""
