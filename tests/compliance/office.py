"""A lake, as the compliance team uses it."""

from datetime import timedelta

from sqlmodel import select

from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.transaction import utc_now
from tests.support.records import clock_at
from tests.workers.purge.lake import Lake


class Office(Lake):
    def policy(self, name="p", **fields):
        return self.api("POST", "/policies", {"name": name} | fields)

    def hold(self, target, case="ACME-17", **order):
        return self.api("POST", "/holds", {"target": target, "case": case, "reason": "Notice"} | order)

    def release(self, hold):
        return self.api("POST", f"/holds/{hold['id']}/release", {"reason": "Settled"}).ok()

    def show(self, deletion_id):
        return self.api("GET", f"/deletions/{deletion_id}").ok()

    def explain(self, table):
        return self.api("GET", f"/policies/explain?table={table}").ok()

    def audited(self, action):
        entries = select(AuditEntry).where(AuditEntry.action == action).order_by(AuditEntry.sequence)
        return [entry.content["details"] for entry in self.ledger.all(entries)]

    def later(self, **span):
        return clock_at(utc_now() + timedelta(**span))

    def tick_after(self, **span):
        with self.later(**span):
            self.tick()
