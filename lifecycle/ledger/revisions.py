"""Lists the versions of the ledger's tables that this Icebin knows."""

from pathlib import Path

from lifecycle.errors import Unavailable

MIGRATIONS = Path(__file__).with_name("migrations")
# Each file is named for its revision. Reading the names spares a current ledger the import of Alembic.
REVISIONS = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def require_known(found: str) -> None:
    """Raise if a newer Icebin wrote the ledger.

    Such a ledger can hold reasons not to purge that this code would not look for.
    """
    if found not in REVISIONS:
        raise Unavailable(
            f"The ledger is at revision {found}, which a newer Icebin wrote; this one knows up to "
            f"{REVISIONS[-1]}. Install the newer Icebin.",
            code="ledger-too-new",
        )
