"""The chunk encoder and statistics: which chunk holds a row, and what it may contain."""
