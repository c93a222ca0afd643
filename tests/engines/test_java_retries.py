"""Java's client behind a proxy that swallows an answer."""

import subprocess

import pyarrow as pa

from tests.engines.reference_catalog import reference_command
from tests.production.holding import HoldingProxy


def test_javas_repeated_drop_leaves_the_table_made_since(lake, ns):
    catalog = lake.catalog()
    catalog.create_namespace(ns)
    schema = pa.schema({"id": pa.int64()})
    old = catalog.create_table((ns, "t"), schema).metadata.table_uuid
    with HoldingProxy(lake.url) as proxy:
        answer = proxy.hold("DELETE", "tables/t", landed=True)
        command = reference_command("icebin.Client", proxy.url)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:
            print("drop", ns, "t", sep="\t", file=java.stdin, flush=True)
            answer.wait()
            new = catalog.create_table((ns, "t"), schema).metadata.table_uuid
            answer.cut()
            said, _ = java.communicate(timeout=60)

        assert (said.strip(), proxy.count("DELETE", "tables/t")) == ("true", 2)
    assert catalog.load_table((ns, "t")).metadata.table_uuid == new
    assert [deletion["uuid"] for deletion in lake.deletions(ns)] == [str(old)]
