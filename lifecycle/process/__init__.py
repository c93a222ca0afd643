"""Provides what every long-running process needs: logging, threads, and children that end with it."""
