"""Changing a version, and committing it."""
