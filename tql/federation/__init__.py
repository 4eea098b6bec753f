"""Files as tables: Parquet, CSV, JSON Lines and Arrow, local or in a bucket."""
