"""Lets an erase-within reach kept files. No stored policy does so until someone consents to it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("policy", sa.Column("kept_files_before", sa.DateTime(timezone=True)))
    op.add_column(
        "deletion", sa.Column("erase_kept", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("deletion", sa.Column("prior_erase_by", sa.DateTime(timezone=True)))
    op.add_column("deletion", sa.Column("prior_erase_policy", sa.String()))
    reached = sa.text("erase_kept")
    op.create_index(
        "deletion_kept_to_erase", "deletion", ["erase_from"], sqlite_where=reached, postgresql_where=reached
    )
