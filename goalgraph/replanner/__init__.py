"""Failure in, patch out."""
