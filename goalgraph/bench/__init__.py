"""`goalgraph bench`: what running in parallel gains, measured through the real executor."""
