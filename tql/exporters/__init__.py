"""Taking data out. A new format is one file and one entry of `export.FORMATS`."""
