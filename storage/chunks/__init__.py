"""Chunks: immutable, checksummed runs of rows of one tensor."""
