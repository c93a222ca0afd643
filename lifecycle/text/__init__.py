"""Parses, compares, formats and redacts durations, locations and other values as text."""
