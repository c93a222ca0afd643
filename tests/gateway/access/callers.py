"""Calling the management API as someone other than the admin."""

import uuid

from sqlmodel import select

from lifecycle.ledger.audit import AuditEntry


def calling(stack, token, base=None):
    """Like `stack.api`."""
    headers = {"authorization": f"Bearer {token}"}
    return lambda method, path, body=None: stack.request(
        method, f"/icebin/v1{path}", body, headers, base=base
    )


def new_token(stack, *roles, name=None, **order):
    order |= {"name": name or f"t-{uuid.uuid4().hex[:8]}", "roles": roles}
    return stack.api("POST", "/tokens", order).ok()


def holding(stack, *roles, **order):
    return calling(stack, new_token(stack, *roles, **order)["token"])


def audit_entries(stack):
    return [entry.content for entry in stack.ledger.all(select(AuditEntry).order_by(AuditEntry.sequence))]
