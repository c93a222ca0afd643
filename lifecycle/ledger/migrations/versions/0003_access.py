"""API tokens and role bindings."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "binding",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("subject", sa.String()),
        sa.Column("group", sa.String()),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("warehouse", sa.String()),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_binding_group", "binding", ["group"])
    op.create_index("ix_binding_subject", "binding", ["subject"])
    op.create_table(
        "token",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("warehouse", sa.String()),
        sa.Column("namespaces", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_by", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.Column("revoked_by", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
