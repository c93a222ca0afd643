"""What a drop costs, and a bad day's restore."""

import statistics

from bench.measuring import seconds, timed
from bench.tables import NAMESPACE, Client, table_of
from tests.support.served import Served


def run():
    with Served() as served:
        client, warehouse = Client(served.url, served.token), served.home / "warehouse"
        names = [client.register(table_of(10, 1, 1, warehouse)) for _ in range(500)]
        dropping = sum(timed(client.drop, name) for name in names)
        restored = []
        took = timed(
            lambda: restored.extend(served.json("restore", "--namespace", NAMESPACE, "--since", "2h"))
        )
        assert [each["result"] for each in restored] == ["restored"] * 500
        yield "icebin restore --namespace, 500 tables", seconds(took, dropping, "dropping them")

        tables = table_of(10, 5, 5, warehouse), table_of(100_000, 100, 5, warehouse)
        rounds = [[timed(client.drop, client.register(table)) for table in tables] for _ in range(40)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        yield "a drop, 10 files", seconds(small)
        yield "a drop, 100,000 files", seconds(large, small, "10 files")
