"""Retention policies and legal holds, and what they mean for a table."""
