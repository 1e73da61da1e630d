"""Reading tables, the agreed schema, encoding, and dealing rows out to simulated sites."""
