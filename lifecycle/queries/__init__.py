"""Queries that find deletions and audit entries in the ledger. Nothing here writes."""
