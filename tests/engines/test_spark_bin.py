"""Real Spark in the bin's namespace, with no defence against its PURGE, over an upstream that has grants."""

from pathlib import Path

import pytest

from tests.engines.spark import SparkSql
from tests.support.bin_stack import BinStack


@pytest.fixture
def lake(tmp_path):
    with BinStack(tmp_path) as stack:
        yield stack


def test_spark_lists_reads_and_restores_what_the_upstream_allows_it(spark, lake):
    lake.grants.deny("bo", "load", lake.create("sales.orders").metadata.table_uuid)
    ann, bo = (SparkSql(spark, lake, {"token": who, "rest-page-size": "1"}) for who in ("ann", "bo"))
    ann("DROP TABLE sales.orders")

    assert ann("SHOW NAMESPACES") == [("sales",), ("recycle_bin",)]
    [table] = (f"recycle_bin.{name}" for name in ann.tables("recycle_bin"))
    assert ann.ids(table) == [0, 1, 2]
    assert ann(f"SELECT operation FROM {table}.snapshots") == [("append",)]
    assert ("icebin.dropped-name", "sales.orders") in ann(f"SHOW TBLPROPERTIES {table}")
    assert bo.tables("recycle_bin") == []
    for statement in ("SELECT * FROM {}", "ALTER TABLE {} RENAME TO sales.mine"):
        with pytest.raises(Exception, match="TABLE_OR_VIEW_NOT_FOUND"):
            bo(statement.format(table))

    ann(f"ALTER TABLE {table} RENAME TO sales.orders")
    ann("INSERT INTO sales.orders VALUES (3)")
    assert (ann.ids("sales.orders"), ann.tables("recycle_bin")) == ([0, 1, 2, 3], [])


def test_spark_cannot_delete_a_file_through_the_bin(spark, lake):
    lake.create("sales.orders").overwrite(lake.create("sales.other", rows=2).scan().to_arrow())
    lake.drop("sales.orders")
    sql, files = SparkSql(spark, lake), set(Path(lake.warehouse).rglob("*.*"))
    [table] = (f"recycle_bin.{name}" for name in sql.tables("recycle_bin"))

    for destroy in (sql.expire_snapshots, sql.remove_orphans, lambda name: sql(f"DROP TABLE {name} PURGE")):
        with pytest.raises(Exception, match="GC is disabled"):
            destroy(table)
    for statement in ("DROP TABLE {}", "TRUNCATE TABLE {}", "INSERT OVERWRITE {} VALUES (9)"):
        with pytest.raises(Exception, match="Icebin's bin"):
            sql(statement.format(table))

    assert set(Path(lake.warehouse).rglob("*.*")) >= files
    sql(f"ALTER TABLE {table} RENAME TO found")
    assert sql.ids("sales.found") == [0, 1]
