"""Icebin with its bin as a namespace, by default over an upstream that has grants."""

from sqlmodel import select

from lifecycle.ledger.audit import AuditEntry
from lifecycle.names import TableName
from lifecycle.service.bin_namespace import bin_name
from tests.support.grants import Grants
from tests.support.stack import Stack, namespace_path

BIN = "recycle_bin"
ROOT = f"/v1/namespaces/{BIN}"
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


class BinStack(Stack):
    def __init__(self, folder, *, wrap_upstream=Grants, gateway=None, **settings):
        gateway = {"bin_namespace": BIN} | (gateway or {})
        super().__init__(folder, wrap_upstream=wrap_upstream, gateway=gateway, **settings)

    @property
    def grants(self):
        return self.wire.app

    def call(self, who, method, path, body=None, **headers):
        body = body if method == "POST" else None
        return self.request(method, path, body, {"authorization": f"Bearer {who}"} | headers)

    def make(self, name, **more):
        """Creates an empty table, which is quicker than `create`."""
        table = TableName.parse(name)
        self.request("POST", "/v1/namespaces", {"namespace": table.namespace})
        body = {"name": table.name, "schema": SCHEMA} | more
        self.request("POST", f"{namespace_path(table.namespace)}/tables", body).ok()

    def dropped(self, name, **more):
        """Creates and drops a table, and returns its deletion and its name in the bin."""
        self.make(name, **more)
        deletion = self.deletion(self.drop(name, purge=True))
        return deletion, bin_name(deletion.id, deletion.table)

    def names(self, who="ann", kind="tables"):
        return [each["name"] for each in self.call(who, "GET", f"{ROOT}/{kind}").ok()["identifiers"]]

    def rename_out(self, name, to, who="ann", kind="tables", key=None):
        """Renames a name in the bin. If `to` has no namespace, it is given the bin's."""
        destination = TableName.parse(to if "." in to else f"{BIN}.{to}")
        body = {"source": {"namespace": [BIN], "name": name}, "destination": destination.to_json()}
        return self.call(who, "POST", f"/v1/{kind}/rename", body, **({"idempotency-key": key} if key else {}))

    def audit(self):
        """Returns the action and the actor of each audit entry."""
        entries = self.ledger.all(select(AuditEntry).order_by(AuditEntry.sequence))
        return [(entry.action, entry.content["actor"]) for entry in entries]
