"""What is written to disk, and the one packed form of arrays and plain values."""
