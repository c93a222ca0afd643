"""Readers of Iceberg's files, formats 1 to 3: from bytes to the paths they name, exactly as spelled."""
