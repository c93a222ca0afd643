"""Whether a million audit entries are exported and verified in flat memory, by the real commands."""

import subprocess
import time
import uuid

from bench.measuring import peak_memory, seconds, timed
from lifecycle.ledger.audit import AuditEntry, chain_entries
from lifecycle.ledger.changes import AuditNote
from lifecycle.ledger.hash_chain import FIRST_HASH
from lifecycle.ledger.statements import table_of
from lifecycle.ledger.store import Head, Ledger
from lifecycle.ledger.transaction import utc_now
from lifecycle.settings.model import Settings
from tests.support.served import Served

_BATCH = 10_000


def run():
    with Served() as served:
        ledger, last = Ledger(Settings(home=served.home).ledger_url), (0, FIRST_HASH)
        for count in (100_000, 1_000_000):
            last = _fill(ledger, *last, count)
            yield from _measure(served, *last)
        ledger.close()


def _fill(ledger, sequence, last_hash, count):
    """Entries like those of drops. They bypass `transact`, which would log each one."""
    while sequence < count:
        rows = chain_entries(map(_a_drop, range(sequence, sequence + _BATCH)), sequence, last_hash, utc_now())
        sequence, last_hash = rows[-1]["sequence"], rows[-1]["hash"]
        with ledger.engine.begin() as connection:
            connection.execute(table_of(AuditEntry).insert(), rows)
            connection.execute(table_of(Head).update(), {"sequence": sequence, "hash": last_hash})
    return sequence, last_hash


def _a_drop(number):
    subject = {
        "kind": "table",
        "warehouse": "default",
        "namespace": [f"ns{number % 97}"],
        "name": f"t{number}",
    }
    details = subject | {"uuid": str(uuid.UUID(int=number)), "expires_at": utc_now(), "purge_requested": True}
    return AuditNote("dropped", "etl", f"{number // 4:032x}", details)


def _measure(served, count, head):
    file = served.folder / "audit.jsonl"
    with peak_memory(served.pid) as server:
        export, export_memory = _command(served, "audit", "export", "--file", file)
    verify, verify_memory = _command(served, "audit", "verify", file, "--head", head)
    peer = timed(lambda: subprocess.run(["sha256sum", file], check=True, stdout=subprocess.DEVNULL))
    growth = max(high - low for low, high in server.values())
    what = f"{count:,} entries, {file.stat().st_size / 1e6:.0f} MB"
    yield f"{what}: export", f"{seconds(export, peer, 'sha256sum')}, {export_memory:.0f} MB"
    yield f"{what}: the server's growth meanwhile", f"{growth:.0f} MB"
    yield f"{what}: verify", f"{seconds(verify, peer, 'sha256sum')}, {verify_memory:.0f} MB"
    page = timed(served.json, "audit", "list", "--namespace", "nowhere")
    yield f"{what}: a list that matches nothing", seconds(page)


def _command(served, *arguments):
    """Its time and its peak memory."""
    began = time.perf_counter()
    process = subprocess.Popen(served.command(*arguments), env=served.env, stdout=subprocess.DEVNULL)
    with peak_memory(process.pid) as seen:
        assert process.wait() == 0
    return time.perf_counter() - began, seen[process.pid][1]
