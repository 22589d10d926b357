"""What the engine does with runs: launch, follow, resume, decide, rerun."""
