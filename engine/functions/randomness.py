"""Random numbers and weights."""
