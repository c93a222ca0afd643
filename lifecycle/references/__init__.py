"""Finds out which tables point into which directories.

A scan reads one table and finds its reach: a few directories that hold all of its files. The `index` stores
each table's reach. Gateways report `changes` to it, and a `full_scan` finds the rest. The `surveyor` catches
it up and asks it for a purge. Reservations cover the tables that appear or move meanwhile.
"""
