"""What the user sees: printed output, progress, prompts and a run's result."""
