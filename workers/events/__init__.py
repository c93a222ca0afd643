"""The events feed: its buffer, its store, the order of its events, and the webhooks that follow it."""
