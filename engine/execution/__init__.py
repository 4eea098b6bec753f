"""Running a plan: pipelines, morsels and threads."""
