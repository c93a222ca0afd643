"""The files of a purge's unfinished batch, two flags for shared files, and an index of kept files."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("branched", "ordered_override_gc"):
        op.add_column("deletion", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    kept = sa.text("outcome IN ('partial', 'files-kept')")
    op.create_index(
        "deletion_kept_by_leaf", "deletion", ["location_leaf"], sqlite_where=kept, postgresql_where=kept
    )
    op.create_table(
        "purge_batch",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("paths", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
