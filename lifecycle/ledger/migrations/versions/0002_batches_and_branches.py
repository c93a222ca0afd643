"""The files of a purge's unfinished batch, flags on deletions and jobs, and an index of kept files."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("branched", "ordered_override_gc"):
        op.add_column("deletion", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column(
        "purge_job", sa.Column("about_other_tables", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    # Revision 0001 marked such an error only with this sentence.
    op.execute(
        "UPDATE purge_job SET about_other_tables = TRUE "
        "WHERE error LIKE '%This is on account of other tables.%'"
    )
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
