"""Disclosure control: what counts as too few people, the check on published figures, and columns that never leave."""
