"""The second tier: a filter, projection or aggregation generated as one Numba loop."""
