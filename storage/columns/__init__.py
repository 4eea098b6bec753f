"""Typed columns in memory: what storage returns and the engine computes on."""
