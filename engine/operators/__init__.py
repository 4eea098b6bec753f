"""One operator to a file. Streaming operators map a morsel; sinks consume a pipeline."""
