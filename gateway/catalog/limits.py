"""The most that one catalog request may hold. Each limit is far above what real writers send."""

from lifecycle.errors import BadInput

# 64 MiB of a schema's columns, the densest thing that a writer sends, has under 8 million.
MAX_VALUES = 8_000_000
# Of a commit's updates, and of its requirements. Java sends one update for each snapshot that it expires.
MAX_UPDATES = 500_000
MAX_TABLES = 5_000
MAX_LEVELS = 100
# Locations, write paths and new tables. Each is checked under the ledger's lock.
MAX_LOCATIONS = 200
# A path on Linux has up to 4,096 bytes, and a key on S3 1,024.
MAX_LOCATION_LENGTH = 5_000
MAX_KEYS_EDITED = 100_000
MAX_OUTLINE_BYTES = 4 << 20
MAX_OUTLINE_VALUES = 300_000


def too_many(what: str, limit: int) -> BadInput:
    """Build the error for a request that is past a limit."""
    return BadInput(f"The request has more than the limit of {limit:,} {what}. Send it in smaller parts.")


def too_many_locations() -> BadInput:
    return too_many("locations, write paths and new tables", MAX_LOCATIONS)
