"""One local Spark for the whole run, with a catalog added for each configuration under test."""

import itertools
import os
import sys
from contextlib import contextmanager

import pytest

from tests.engines.maven import classpath
from tests.engines.reference_catalog import java_s3_properties
from tests.support.java import QUICK_START
from tests.support.services import missing

SPARK_CATALOG = "org.apache.iceberg.spark.SparkCatalog"
_FAR_AHEAD = "TIMESTAMP '2999-01-01 00:00:00'"
_catalog_numbers = itertools.count(1)


@contextmanager
def spark_session(folder):
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        missing("PySpark", "pip install -e '.[engines]'")
    settings = {
        "spark.driver.extraClassPath": classpath("spark_jars"),
        "spark.driver.extraJavaOptions": " ".join([*QUICK_START, f"-Djava.io.tmpdir={folder}"]),
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Only then does remove_orphan_files touch files that are less than a day old.
        "spark.testing": "true",
        "spark.log.level": "ERROR",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "1",
        "spark.default.parallelism": "1",
    }
    with pytest.MonkeyPatch.context() as patch:
        # Another Spark on this machine must lend neither its jars nor its settings.
        for name in [name for name in os.environ if name.startswith(("SPARK_", "PYSPARK_", "HADOOP_"))]:
            patch.delenv(name)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        jvm = session.sparkContext._gateway
        session.stop()
        # The JVM outlives the session, and ends when its input is closed.
        jvm.shutdown()
        jvm.proc.stdin.close()
        jvm.proc.wait()


class SparkSql:
    """Call it with a statement to get its rows. Names resolve in a new catalog that points at `lake`."""

    def __init__(self, session, lake, options=None):
        self.session, self.catalog = session, f"lake{next(_catalog_numbers)}"
        settings = {"type": "rest", "uri": lake.url}
        settings |= (java_s3_properties(lake.minio) if lake.minio else {}) | (options or {})
        session.conf.set(f"spark.sql.catalog.{self.catalog}", SPARK_CATALOG)
        for name, value in settings.items():
            session.conf.set(f"spark.sql.catalog.{self.catalog}.{name}", value)

    def __call__(self, statement):
        self.session.catalog.setCurrentCatalog(self.catalog)
        return [tuple(row) for row in self.session.sql(statement).collect()]

    def ids(self, table):
        return sorted(value for (value,) in self(f"SELECT id FROM {table}"))

    def tables(self, namespace):
        return sorted(row[1] for row in self(f"SHOW TABLES IN {namespace}"))

    def expire_snapshots(self, table):
        """Expires all but the current one, and returns how many data files Spark says it deleted."""
        return self(f"CALL system.expire_snapshots('{table}', older_than => {_FAR_AHEAD})")[0][0]

    def remove_orphans(self, table):
        """The files that Spark says it deleted."""
        arguments = f"'{table}', older_than => {_FAR_AHEAD}, prefix_listing => true"
        return [path for (path,) in self(f"CALL system.remove_orphan_files({arguments})")]
