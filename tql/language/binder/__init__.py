"""Resolves the names in a syntax tree, checks its types, and builds the logical plan."""
