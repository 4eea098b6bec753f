"""Sorting and searching within a row."""
