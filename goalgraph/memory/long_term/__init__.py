"""Long-term memory: the facts and episodes that one run leaves for later runs."""
