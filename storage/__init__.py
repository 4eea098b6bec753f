"""The format: columns, schema, chunks, commits and the providers that hold them."""
