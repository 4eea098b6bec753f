"""The first tier: expressions evaluated a column at a time, with no compile for a new query."""
