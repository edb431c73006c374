"""Setting finished runs side by side: statistics, tables and the report."""
