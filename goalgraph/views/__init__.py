"""Views of a run: text, diagrams, the HTML page and traces. All are made from the run's record."""
