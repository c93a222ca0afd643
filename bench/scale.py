"""How a purge grows with its table."""

from bench.measuring import peak_memory, seconds
from bench.tables import Client, table_of, timed_purge
from tests.support.served import Served


def million_files():
    figures = {}
    for files in (100_000, 1_000_000):
        with Served() as served:
            client = Client(served.url, served.token)
            table = table_of(files, files // 1000, 5, served.home / "warehouse")
            with peak_memory(served.pid) as memory:
                took = timed_purge(served, client, table)
        figures[files] = took, max(high for _, high in memory.values())
    (small_time, small_peak), (large_time, large_peak) = figures.values()
    yield "100,000 files: time, and the largest process", f"{seconds(small_time)}, {small_peak:.0f} MB"
    yield "1,000,000 files: time", seconds(large_time, small_time, "100,000")
    yield (
        "1,000,000 files: the largest process",
        f"{large_peak:.0f} MB ({large_peak / small_peak:.2f} x 100,000)",
    )
