"""Columns by which audit entries are found."""

import sqlalchemy as sa
from alembic import op

from lifecycle.ledger.columns import ORDERED_TEXT

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("audit_entry", sa.Column("actor", sa.String()))
    op.add_column("audit_entry", sa.Column("warehouse", sa.String()))
    op.add_column("audit_entry", sa.Column("namespace", ORDERED_TEXT))
