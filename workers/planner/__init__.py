"""Deciding which files a purge deletes and which it keeps. Nothing here deletes."""
