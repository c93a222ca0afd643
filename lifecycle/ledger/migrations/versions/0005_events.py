"""Tables for events."""

revision = "0005"
down_revision = "0001"


def upgrade() -> None:
    pass
