"""The `tql` command."""
