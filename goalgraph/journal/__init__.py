"""The store: one SQLite file that holds the journal (the events) of every run."""
