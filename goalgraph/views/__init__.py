"""What a run looks like: every picture, page and report is drawn from its record."""
