"""What real Spark can and cannot do to a table whose hold keeps snapshots."""

import pytest

from tests.engines.spark import SparkSql


@pytest.fixture
def sql(spark, lake, ns):
    sql = SparkSql(spark, lake, {"cache-enabled": "false"})
    sql(f"CREATE NAMESPACE {ns}")
    sql(f"CREATE TABLE {ns}.t USING iceberg AS SELECT 1 AS id")
    return sql


def as_held(table, hold):
    return f"{table} VERSION AS OF '{hold['tags']['tag']}'"


def test_no_statement_destroys_the_rows_as_of_the_hold_even_after_a_rename(sql, lake, ns):
    location, moved = lake.location(f"{ns}.t"), f"{ns}_out.t"
    sql(f"ALTER TABLE {ns}.t CREATE BRANCH audit")
    hold = lake.keep_snapshots(ns)
    sql(f"DELETE FROM {ns}.t")
    sql(f"INSERT INTO {ns}.t.branch_audit VALUES (5)")
    sql(f"CREATE OR REPLACE TABLE {ns}.t USING iceberg AS SELECT 2 AS id")
    sql(f"CREATE NAMESPACE {ns}_out")
    files = lake.files(location)

    def assert_refused(table):
        for attempt in (
            lambda: sql.expire_snapshots(table),
            lambda: sql(f"DROP TABLE {table} PURGE"),
            lambda: sql(f"ALTER TABLE {table} DROP BRANCH audit"),
            lambda: sql(f"ALTER TABLE {table} DROP TAG {hold['tags']['tag']}"),
        ):
            with pytest.raises(Exception, match="Forbidden"):
                attempt()
        assert lake.files(location) == files
        assert (sql.ids(table), sql.ids(as_held(table, hold))) == ([2], [1])

    assert_refused(f"{ns}.t")
    sql(f"ALTER TABLE {ns}.t RENAME TO {moved}")
    assert_refused(moved)
    assert lake.refusals(ns) == lake.refusals(f"{ns}_out") == {"commit.refused", "drop.refused"}

    lake.release(hold)
    sql(f"ALTER TABLE {moved} DROP BRANCH audit")
    assert sql.expire_snapshots(moved) == 2


def test_an_expiry_that_bypasses_the_gateway_leaves_the_tagged_snapshot_whole(spark, sql, lake, ns):
    hold = lake.keep_snapshots(ns)
    # Nobody has tagged this one when Spark overwrites it, so Spark's own commit does.
    sql(f"CREATE TABLE {ns}.later USING iceberg AS SELECT 1 AS id")
    direct = SparkSql(spark, lake, {"uri": lake.upstream.url, "cache-enabled": "false"})
    for table in (f"{ns}.later", f"{ns}.t"):
        sql(f"INSERT OVERWRITE {table} VALUES (2)")
        sql(f"INSERT OVERWRITE {table} VALUES (3)")
        direct(f"ALTER TABLE {table} SET TBLPROPERTIES ('history.expire.max-ref-age-ms' = '1')")
        assert direct.expire_snapshots(table) == 1
        assert sql.ids(as_held(table, hold)) == [1]
