"""Calling a tool: the toolbox, approvals and hooks."""
