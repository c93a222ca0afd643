"""Tables for rules."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("head", sa.Column("edition", sa.String(), nullable=False, server_default=""))
