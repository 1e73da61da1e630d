"""Mathematics that several methods and scores share."""
