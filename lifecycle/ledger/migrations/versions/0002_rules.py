"""Tables for rules."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("head", sa.Column("edition", sa.String(), nullable=False, server_default=""))
    import gateway.app  # noqa
    from sqlmodel import SQLModel

    for name in ("deletion", "policy"):
        op.drop_table(name)
    for name in ("deletion", "policy", "hold", "tie", "reassessment"):
        SQLModel.metadata.tables[name].create(op.get_bind())
