"""Delivering the events feed to webhooks."""
