"""Other ways to delete a table."""

import subprocess
from contextlib import contextmanager

from pyiceberg.catalog.sql import SqlCatalog

from bench.measuring import timed
from tests.support.java import java_command, s3_arguments


def rm_rf(table):
    return timed(lambda: subprocess.run(["rm", "-rf", table.location], check=True))


@contextmanager
def warm_java(minio=None, endpoint=None):
    """Gives a function that runs CatalogUtil.dropTableData in one lasting JVM, and returns its own timing."""
    access = s3_arguments(minio)
    command = java_command("icebin.TimedDrops", "-", *([endpoint, *access[1:]] if endpoint else access))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as jvm:

        def drop(table):
            print(table.metadata_location, file=jvm.stdin, flush=True)
            return float(jvm.stdout.readline())

        try:
            yield drop
        finally:
            jvm.kill()


def pyiceberg(table, folder, minio=None):
    catalog = SqlCatalog(
        "peer", uri=f"sqlite:///{folder}/peer.db", **(minio.pyiceberg_properties if minio else {})
    )
    catalog.create_namespace_if_not_exists("peer")
    catalog.register_table("peer.t", table.metadata_location)
    return timed(catalog.purge_table, "peer.t")
