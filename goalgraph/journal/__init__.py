"""Every event of every run, in SQLite."""
