"""Python functions from a row to rows, run on many workers, with one commit at the end."""
