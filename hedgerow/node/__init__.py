"""What surrounds a method at one site: its data, policy, ledger, keys and checkpoints."""
