"""The first tables. One history covers the whole ledger, the workers' tables too."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ORDERED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "audit_entry",
        sa.Column("sequence", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("deletion_id", sa.String()),
        sa.Column("actor", sa.String()),
        sa.Column("warehouse", sa.String()),
        sa.Column("namespace", ORDERED_TEXT),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_index("ix_audit_entry_deletion_id", "audit_entry", ["deletion_id"])
    if op.get_bind().dialect.name == "sqlite":
        op.create_index(
            "audit_entry_in_brief",
            "audit_entry",
            ["sequence", "at", "action", "actor", "warehouse", "namespace", "deletion_id"],
        )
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
        "claim",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("prefix", sa.String(), nullable=False),
        sa.Column("names", sa.JSON(), nullable=False),
        sa.Column("directories", sa.JSON(), nullable=False),
        sa.Column("metadata_location", sa.String()),
        sa.Column("uuid", sa.String()),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("landed", sa.Boolean(), nullable=False),
        sa.Column("old_name", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("claim_by_age", "claim", ["made_at"])
    op.create_index("claim_by_landing", "claim", ["landed"])
    op.create_index("claim_by_old_name", "claim", ["old_name"])
    op.create_index("claim_by_revision", "claim", ["revision"])
    op.create_index("claim_by_uuid", "claim", ["uuid"])
    op.create_table(
        "deletion",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("warehouse", sa.String(), nullable=False),
        sa.Column("prefix", sa.String(), nullable=False),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("state_since", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True)),
        sa.Column("doubted_at", sa.DateTime(timezone=True)),
        sa.Column("deleted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("deleted_by", sa.String(), nullable=False),
        sa.Column("deleted_by_verified", sa.Boolean(), nullable=False),
        sa.Column("purge_requested", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("erase_at_expiry", sa.Boolean(), nullable=False),
        sa.Column("policy", sa.String()),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("keep_until", sa.DateTime(timezone=True)),
        sa.Column("erase_by", sa.DateTime(timezone=True)),
        sa.Column("erase_policy", sa.String()),
        sa.Column("erase_from", sa.DateTime(timezone=True)),
        sa.Column("overdue_noted", sa.Boolean(), nullable=False),
        sa.Column("halted", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("uuid", sa.String()),
        sa.Column("location", sa.String()),
        sa.Column("location_leaf", sa.String()),
        sa.Column("metadata_location", sa.String()),
        sa.Column("directories", sa.JSON(), nullable=False),
        sa.Column("gc_enabled", sa.Boolean(), nullable=False),
        sa.Column("rows", sa.BigInteger()),
        sa.Column("files", sa.BigInteger()),
        sa.Column("bytes", sa.BigInteger()),
        sa.Column("damage", sa.String()),
        sa.Column("properties", sa.JSON(), nullable=False),
        sa.Column("unsurveyed_since", sa.DateTime(timezone=True)),
        sa.Column("restore_namespace", ORDERED_TEXT),
        sa.Column("restore_name", sa.String()),
        sa.Column("ordered_by", sa.String()),
        sa.Column("ordered_erase", sa.Boolean(), nullable=False),
        sa.Column("phase", sa.String(32)),
        sa.Column("progress", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.String(32)),
        sa.CheckConstraint(
            "(closed_at IS NOT NULL) = (state IN ('aborted', 'restored', 'purged'))", name="deletion_closed"
        ),
        sa.CheckConstraint("phase IS NULL OR state IN ('purging', 'purged')", name="deletion_phase_in_purge"),
        sa.CheckConstraint("state != 'purged' OR outcome IS NOT NULL", name="deletion_purged_has_outcome"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("deletion_by_deadline", "deletion", ["state", "due_at"])
    op.create_index("deletion_by_name", "deletion", ["namespace", "name", "deleted_at", "id"])
    op.create_index("deletion_by_time", "deletion", ["deleted_at", "id"])
    op.create_index("deletion_in_doubt", "deletion", ["doubted_at"], **_only("doubted_at IS NOT NULL"))
    op.create_index("deletion_open", "deletion", ["deleted_at", "id"], **_only("closed_at IS NULL"))
    op.create_index("deletion_open_by_leaf", "deletion", ["location_leaf"], **_only("closed_at IS NULL"))
    op.create_index("deletion_open_by_uuid", "deletion", ["uuid"], **_only("closed_at IS NULL"))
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
            **_only("closed_at IS NULL"),
        )
    op.create_index("deletion_ordered", "deletion", ["ordered_by"], **_only("ordered_by IS NOT NULL"))
    op.create_index(
        "deletion_to_erase",
        "deletion",
        ["overdue_noted", "erase_by"],
        **_only("erase_by IS NOT NULL AND (closed_at IS NULL OR outcome IN ('partial', 'files-kept'))"),
    )
    op.create_index(
        "deletion_unsurveyed", "deletion", ["unsurveyed_since"], **_only("unsurveyed_since IS NOT NULL")
    )
    op.create_table(
        "dropped_reach",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("deletion_id", sa.String(), nullable=False),
        sa.Column("directory", ORDERED_TEXT, nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dropped_reach_by_deletion", "dropped_reach", ["deletion_id"])
    op.create_index("dropped_reach_by_directory", "dropped_reach", ["directory"])
    op.create_table(
        "head",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("salt", sa.String(), nullable=False),
        sa.Column("edition", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "hold",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("case", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("warehouse", sa.String(), nullable=False),
        sa.Column("prefix", sa.String(), nullable=False),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.Column("name", sa.String()),
        sa.Column("deletion_id", sa.String()),
        sa.Column("uuid", sa.String()),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("placed_by", sa.String(), nullable=False),
        sa.Column("released_at", sa.DateTime(timezone=True)),
        sa.Column("released_by", sa.String()),
        sa.Column("release_reason", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("hold_by_time", "hold", ["placed_at", "id"])
    op.create_index("hold_in_force", "hold", ["placed_at", "id"], **_only("released_at IS NULL"))
    op.create_table(
        "idempotency_key",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("credential", sa.String(), nullable=False),
        sa.Column("subject", sa.String()),
        sa.Column("request", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("attempt", sa.String(), nullable=False),
        sa.Column("begun_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("busy_until", sa.DateTime(timezone=True)),
        sa.Column("status", sa.Integer()),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("idempotency_key_by_expiry", "idempotency_key", ["expires_at"])
    op.create_table(
        "last_run",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "manifest_memory",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pause",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.Column("paused_by", sa.String(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "policy",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("warehouse", sa.String()),
        sa.Column("namespace", ORDERED_TEXT, nullable=False),
        sa.Column("description", sa.String()),
        sa.Column("match", sa.String(), nullable=False),
        sa.Column("retain", sa.BigInteger()),
        sa.Column("minimum", sa.BigInteger()),
        sa.Column("erase_within", sa.BigInteger()),
        sa.Column("files", sa.String(32)),
        sa.Column("dropped_name", sa.String(32)),
        sa.Column("protected", sa.Boolean(), nullable=False),
        sa.Column("locked", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "purge_job",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("deletion_id", sa.String(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True)),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("armed_revision", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.String()),
        sa.CheckConstraint(
            "(finished_at IS NOT NULL) = (state IN ('succeeded', 'cancelled'))", name="purge_job_finished"
        ),
        sa.CheckConstraint("(lease_until IS NOT NULL) = (state = 'running')", name="purge_job_lease"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("purge_job_by_deletion", "purge_job", ["deletion_id", "created_at"])
    op.create_index("purge_job_by_state", "purge_job", ["state", "due_at"])
    op.create_index("purge_job_by_time", "purge_job", ["created_at", "id"])
    op.create_index(
        "purge_job_one_open", "purge_job", ["deletion_id"], unique=True, **_only("finished_at IS NULL")
    )
    op.create_table(
        "reassessment",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("after", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "survey",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("sightings", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "ticket",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("cipher_key", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_ticket_expires_at", "ticket", ["expires_at"])
    op.create_table(
        "tie",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("rule_id", sa.String(), nullable=False),
        sa.Column("uuid", sa.String()),
        sa.Column("place", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("tie_by_place", "tie", ["place"])
    op.create_index("tie_by_rule", "tie", ["rule_id"])
    op.create_index("tie_by_uuid", "tie", ["uuid"])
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
    op.create_table(
        "total",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "used_prefix",
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    first = sa.text("INSERT INTO head VALUES (1, 0, 0, :hash, :salt, :edition)")
    op.execute(first.bindparams(hash="0" * 64, salt=secrets.token_hex(32), edition=secrets.token_hex(16)))
