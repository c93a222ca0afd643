"""Durations, locations and other values as text: parsing, comparing, showing and redacting them."""
