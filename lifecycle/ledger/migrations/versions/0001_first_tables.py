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
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_index(("ix_audit_entry_deletion_id"), "audit_entry", ["deletion_id"])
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
    op.create_index("deletion_by_deadline", "deletion", ["state", "expires_at"])
    op.create_index("deletion_by_name", "deletion", ["namespace", "name"])
    op.create_index("deletion_by_time", "deletion", ["deleted_at", "id"])
    op.create_index("deletion_in_doubt", "deletion", ["doubted_at"], **_only("doubted_at IS NOT NULL"))
    op.create_index("deletion_open", "deletion", ["deleted_at", "id"], **_only("closed_at IS NULL"))
    op.create_index("deletion_open_by_leaf", "deletion", ["location_leaf"], **_only("closed_at IS NULL"))
    op.create_index("deletion_open_by_uuid", "deletion", ["uuid"], **_only("closed_at IS NULL"))
    op.create_index("deletion_ordered", "deletion", ["ordered_by"], **_only("ordered_by IS NOT NULL"))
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
        sa.PrimaryKeyConstraint("id"),
    )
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
        sa.Column("match", sa.String(), nullable=False),
        sa.Column("retain_ms", sa.BigInteger()),
        sa.Column("files", sa.String(32)),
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
    first = sa.text("INSERT INTO head (id, revision, sequence, hash, salt) VALUES (1, 0, 0, :hash, :salt)")
    op.execute(first.bindparams(hash="0" * 64, salt=secrets.token_hex(32)))
