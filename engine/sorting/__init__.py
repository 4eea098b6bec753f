"""A stable sort by keys of any length, on all threads, whose temporary arrays have a bounded size."""
