"""Commit records, and the log of references that publishes them."""
