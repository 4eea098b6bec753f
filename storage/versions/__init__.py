"""Comparing and merging versions, and the names that they go by."""
