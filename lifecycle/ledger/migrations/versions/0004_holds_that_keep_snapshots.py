"""Holds that keep snapshots, the record of their tags, and the count of repeated refusals."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column(
        "hold", sa.Column("keep_snapshots", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "held_table",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("hold_id", sa.String(), nullable=False),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("uuid", sa.String()),
        sa.Column("location", sa.String()),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("snapshot_id", sa.BigInteger()),
        sa.Column("error", sa.String()),
        sa.Column("round", sa.Integer(), nullable=False),
    )
    op.create_index("held_table_by_hold", "held_table", ["hold_id", "state"])
    op.create_index("held_table_by_uuid", "held_table", ["uuid"])
    # A B-tree of PostgreSQL's cannot take a long location.
    op.create_index("held_table_by_location", "held_table", ["location"], postgresql_using="hash")
    op.create_table(
        "tag_schedule",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("since", TIME, nullable=False),
        sa.Column("lease_until", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("error", sa.String()),
    )
    op.create_table(
        "recent_refusal",
        sa.Column("id", ORDERED_TEXT, primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("since", TIME, nullable=False),
        sa.Column("repeats", sa.Integer(), nullable=False),
    )
