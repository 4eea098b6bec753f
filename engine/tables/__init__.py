"""What plans read and produce: batches of lazily read columns, and relations over them."""
