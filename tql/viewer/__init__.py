"""A dataset in the browser: a read-only server, and the page that it serves."""
