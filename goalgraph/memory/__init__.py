"""Documents, long-term memory and follow-up goals: tools and advice for a run, kept in SQLite."""
