"""Settings: what they are, how files and overrides combine, and how a sweep expands."""
