"""Seeded random queries, checked against DuckDB. `python -m tests.random_queries --help` runs many."""
