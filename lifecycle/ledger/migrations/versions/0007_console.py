"""The keys of the console's sessions and sign-in links, and an index for its totals."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "ticket",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("cipher_key", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_ticket_expires_at", "ticket", ["expires_at"])
    if op.get_bind().dialect.name == "sqlite":
        op.create_index(
            "deletion_open_in_brief",
            "deletion",
            [
                "namespace",
                "name",
                "kind",
                "warehouse",
                "held",
                "due_at",
                "bytes",
                "deleted_by",
                "deleted_at",
                "id",
                "closed_at",
            ],
            sqlite_where=sa.text("closed_at IS NULL"),
        )
