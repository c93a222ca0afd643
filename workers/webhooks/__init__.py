"""Delivers the events feed to webhooks."""
