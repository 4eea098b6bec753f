"""Window functions, computed over all partitions at once, with the rows in sorted order."""
