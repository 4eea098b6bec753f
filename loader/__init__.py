"""Streaming: a relation in, batches out."""
