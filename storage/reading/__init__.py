"""Reading one version of a dataset."""
