"""From query text to a logical plan: grammar, syntax tree and binder."""
