"""Writing a view as files that other tools read. A new format is one file and one registration."""
