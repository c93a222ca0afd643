"""A plain Iceberg REST catalog for running Icebin on its own. It knows nothing of deletions or parking."""
