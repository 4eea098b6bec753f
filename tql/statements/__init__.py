"""Running the statements other than queries on one table."""
