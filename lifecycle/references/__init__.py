"""Finds out which tables point into which directories.

A scan reads one table and finds its reach: a few directories that hold all of its files. A survey scans the
whole catalog. Reservations cover the tables that appear or move meanwhile.
"""
