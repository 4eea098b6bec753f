"""Staging new rows and committing them."""
