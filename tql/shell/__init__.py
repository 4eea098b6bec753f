"""The interactive prompt of `tql shell`."""
