"""The five roles. The commands offer them too, so this imports nothing slow."""

from enum import StrEnum


class Role(StrEnum):
    VIEWER = "viewer"
    AUDITOR = "auditor"
    OPERATOR = "operator"
    COMPLIANCE = "compliance"
    ADMIN = "admin"
