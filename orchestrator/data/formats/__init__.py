"""One reader for each file format. `reading.read_file` picks it, and yields the requested rows."""
