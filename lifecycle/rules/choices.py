"""The fixed choices in policies, holds and grants. The commands offer them, so this imports nothing slow."""

from enum import StrEnum


class Files(StrEnum):
    """Whether a purge erases the table's files. Listed from the most cautious."""

    NEVER = "never"
    IF_REQUESTED = "if-requested"
    ALWAYS = "always"


class DroppedName(StrEnum):
    """Whether another table may take the name while the deletion is open. Listed from the most cautious."""

    RESERVED = "reserved"
    FREE = "free"


class Held(StrEnum):
    """What a hold is on."""

    DELETION = "deletion"
    # Every table or view that has the name, takes it later, or is in the bin under it.
    TABLE = "table"
    NAMESPACE = "namespace"


class Role(StrEnum):
    VIEWER = "viewer"
    AUDITOR = "auditor"
    OPERATOR = "operator"
    COMPLIANCE = "compliance"
    ADMIN = "admin"
