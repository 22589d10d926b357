"""Running a tool's function once, under a timeout, and reporting how that ended."""
