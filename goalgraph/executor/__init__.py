"""Runs a plan: the state machine, its driver, and the work that they schedule."""
