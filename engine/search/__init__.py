"""The kinds of search index: how each is built, and how it finds rows."""
