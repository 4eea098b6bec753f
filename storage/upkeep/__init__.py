"""Checking a dataset, letting go of its history, and removing what nothing needs."""
