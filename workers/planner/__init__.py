"""Decides which files a purge deletes and which it keeps. Nothing here deletes.

The `planner` gathers the facts in a `spool`, and `keep_or_delete` has the rules that decide on each file.
"""
