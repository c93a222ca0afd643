"""What many policies and holds add to a drop."""

import statistics
from contextlib import ExitStack

from bench.measuring import seconds, timed
from bench.tables import NAMESPACE, Client, table_of
from tests.support.served import Served


def run():
    with ExitStack() as exits:
        servers = [exits.enter_context(Served()) for _ in range(2)]
        bare, ruled = (Client(served.url, served.token) for served in servers)
        setting_up = timed(_add_rules, ruled)
        rounds = [
            [
                timed(client.drop, client.register(table_of(1, 1, 1, served.home / "warehouse")))
                for client, served in zip((bare, ruled), servers, strict=True)
            ]
            for _ in range(100)
        ]
    without, with_rules = map(statistics.median, zip(*rounds, strict=True))
    yield "a drop, with no policy or hold", seconds(without)
    yield "with 1,000 policies and 1,000 holds in its namespace", seconds(with_rules, without, "none")
    yield "added", seconds(with_rules - without)
    yield "setting those 2,000, one request each", seconds(setting_up)


def _add_rules(client):
    """The worst case: all are in the dropped tables' namespace, so each pattern has to be tried."""
    for n in range(1000):
        match = f"t{n:x}*" if n < 16 else f"other{n}_*"
        policy = {"name": f"p{n}", "namespace": NAMESPACE, "match": match, "retain": "9d", "minimum": "1d"}
        client.api("POST", "/policies", policy)
        hold = {"target": f"{NAMESPACE}.held{n}", "kind": "table", "case": f"case {n}", "reason": "Benchmark"}
        client.api("POST", "/holds", hold)
