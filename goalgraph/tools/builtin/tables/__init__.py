"""The `query_table` tool, and the reading of CSV files behind it."""
