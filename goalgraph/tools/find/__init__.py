"""Which tools a run has: loading, the registry, and search."""
