"""Writing rows on many workers: they write chunks, and one process puts those in order and commits."""
