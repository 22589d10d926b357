"""The `shell` and `python` tools, and the sandbox in which they run."""
