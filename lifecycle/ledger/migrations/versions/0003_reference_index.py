"""The reference index. It starts empty, so no purge erases a file until a first scan has filled it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("purge_job", sa.Column("retry_at", TIME))
    op.create_table(
        "index_state",
        sa.Column("id", sa.Integer(), autoincrement=False, primary_key=True),
        sa.Column("ticket", sa.BigInteger(), nullable=False),
        sa.Column("barrier", sa.BigInteger(), nullable=False),
        sa.Column("reservations_seen", sa.BigInteger(), nullable=False),
        sa.Column("rescan_after", sa.BigInteger(), nullable=False),
        sa.Column("bypassed_at", TIME),
        sa.Column("bypassed_by", sa.String()),
        sa.Column("blockers_seen", sa.BigInteger(), nullable=False),
    )
    op.execute(
        "INSERT INTO index_state (id, ticket, barrier, reservations_seen, rescan_after, blockers_seen) "
        "SELECT 1, 0, 0, revision, 0, 0 FROM head"
    )
    op.create_table(
        "indexed_table",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("uuid", sa.String()),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("in_doubt", sa.Boolean(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("ticket", sa.BigInteger(), nullable=False),
        sa.Column("read_at", TIME, nullable=False),
    )
    op.create_index("indexed_table_by_uuid", "indexed_table", ["uuid"])
    op.create_index("indexed_table_by_scope", "indexed_table", ["scope"])
    in_doubt = sa.text("in_doubt")
    op.create_index(
        "indexed_table_in_doubt", "indexed_table", ["id"], sqlite_where=in_doubt, postgresql_where=in_doubt
    )
    op.create_table(
        "indexed_directory",
        sa.Column("table_id", ORDERED_TEXT, primary_key=True),
        sa.Column("directory", ORDERED_TEXT, primary_key=True),
    )
    op.create_index("indexed_directory_by_directory", "indexed_directory", ["directory"])
    op.create_table(
        "changed_table",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("prefix", sa.String(), nullable=False),
        sa.Column("name", sa.JSON(), nullable=False),
        sa.Column("token", sa.String(), nullable=False),
        sa.Column("failed_at", TIME),
        sa.Column("error", sa.String()),
        sa.Column("is_unconfirmed", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "catalog_scan",
        sa.Column("ticket", sa.BigInteger(), autoincrement=False, primary_key=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("began_at", TIME, nullable=False),
        sa.Column("ended_at", TIME),
        sa.Column("lease_until", TIME),
        sa.Column("tables_listed", sa.Integer(), nullable=False),
        sa.Column("tables_read", sa.Integer(), nullable=False),
        sa.Column("unlisted", sa.JSON(), nullable=False),
    )
    op.create_table(
        "gateway_watermark",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("barrier", sa.BigInteger(), nullable=False),
        sa.Column("lost_at", TIME),
    )
    op.create_table(
        "fingerprint",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("metadata_location", sa.String()),
        sa.Column("writes", sa.JSON(), nullable=False),
        sa.Column("reach", sa.JSON(), nullable=False),
        sa.Column("resolved", sa.JSON(), nullable=False),
        sa.Column("sure", sa.LargeBinary(), nullable=False),
        sa.Column("unsure", sa.LargeBinary(), nullable=False),
        sa.Column("max_unsure_bytes", sa.BigInteger(), nullable=False),
        sa.Column("contents", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "unreadable_deletion",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("cause", sa.String(), nullable=False),
    )
    op.create_table(
        "excuse",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("warehouse", sa.String()),
        sa.Column("prefix", sa.String()),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.Column("name", sa.String()),
        sa.Column("bucket", sa.String()),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("added_at", TIME, nullable=False),
        sa.Column("added_by", sa.String(), nullable=False),
    )
