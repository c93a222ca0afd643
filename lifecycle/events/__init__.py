"""The events feed: its buffer, its store, and the order of its events."""
