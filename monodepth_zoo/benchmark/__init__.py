"""Operators and models, timed beside their peers."""
