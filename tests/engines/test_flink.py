"""Real Flink SQL, against Iceberg's REST fixture on MinIO and against the embedded catalog."""

import pytest

from tests.engines.deployment import Deployment, assert_sound, deployed
from tests.engines.flink import FlinkError, FlinkSql, flink_session
from tests.support.served import Served

# The first test also waits for Flink to be fetched and started.
pytestmark = pytest.mark.timeout(600)

UNCACHED = {"cache-enabled": "false"}


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with flink_session(tmp_path_factory.mktemp("flink")) as session:
        yield session


@pytest.fixture(scope="module")
def lake(minio):
    with deployed(minio) as deployment:
        yield deployment


@pytest.fixture
def connect(flink, lake, ns):
    """Gives a new catalog with the options passed, in which the test's database exists."""

    def connected(options=None):
        sql = FlinkSql(flink, lake, options)
        sql(f"CREATE DATABASE IF NOT EXISTS {ns} WITH ('team' = 'sales')")
        return sql

    return connected


def write(sql, table, *ids):
    sql(f"CREATE TABLE {table} (id INT)")
    sql(f"INSERT INTO {table} VALUES {', '.join(f'({value})' for value in ids)}")


def test_a_table_of_upserts_is_dropped_restored_and_purged(connect, lake, ns):
    sql, table = connect(), f"{ns}.orders"
    sql(f"""CREATE TABLE {table} (id INT, note STRING, region STRING, PRIMARY KEY (id, region) NOT ENFORCED)
        PARTITIONED BY (region) WITH ('format-version' = '2', 'write.upsert.enabled' = 'true')""")
    sql(f"INSERT INTO {table} VALUES (1, 'kept', 'eu'), (2, 'old', 'us')")
    sql(f"INSERT INTO {table} VALUES (2, 'changed', 'us')")
    write(sql, f"{ns}.other", 7)
    assert int(lake.catalog().load_table(table).current_snapshot().summary["total-equality-deletes"]) > 0
    location = lake.location(table)
    files = lake.files(location)

    sql(f"DROP TABLE {table}")

    assert (sql.tables(ns), lake.files(location)) == (["other"], files)
    with pytest.raises(FlinkError, match="not found"):
        sql.ids(table)

    assert_sound(lake.restore(table))

    sql(f"INSERT INTO {table} VALUES (3, 'later', 'us')")
    assert sorted(sql(f"SELECT id, note FROM {table}")) == [(1, "kept"), (2, "changed"), (3, "later")]

    sql(f"DROP TABLE {table}")

    lake.purge_and_check(table)
    assert sql.ids(f"{ns}.other") == [7]


@pytest.mark.parametrize(("options", "purge"), [({}, True), (UNCACHED, False)], ids=["cached", "uncached"])
def test_a_drop_asks_for_a_purge_only_with_the_cache_and_deletes_nothing(connect, lake, ns, options, purge):
    sql, table = connect(options), f"{ns}.t"
    write(sql, table, 1)
    location = lake.location(table)
    files = lake.files(location)

    sql(f"DROP TABLE {table}")

    assert (lake.deletion(table)["purge_requested"], lake.files(location)) == (purge, files)


def test_a_name_is_used_again_and_each_table_keeps_its_rows(connect, lake, ns):
    sql, table = connect(), f"{ns}.t"
    write(sql, table, 1)
    sql(f"DROP TABLE {table}")
    write(sql, table, 2)

    assert_sound(lake.restore(table, **{"as": "earlier"}))

    assert (sql.ids(f"{ns}.earlier"), sql.ids(table)) == ([1], [2])
    sql(f"DROP TABLE {ns}.earlier")
    lake.purge_and_check(f"{ns}.earlier")
    assert sql.ids(table) == [2]


def test_only_a_session_with_the_cache_fails_after_a_restore_replaces_its_table(connect, lake, ns):
    cached, uncached, table = connect(), connect(UNCACHED), f"{ns}.t"
    write(cached, table, 1)
    cached(f"DROP TABLE {table}")
    write(cached, table, 2)
    assert uncached.ids(table) == [2]

    assert_sound(lake.restore(table, on_conflict="replace"))

    with pytest.raises(FlinkError, match="Table UUID does not match"):
        cached.ids(table)
    assert (uncached.ids(table), connect().ids(table)) == ([1], [1])


def test_a_database_of_dropped_tables_drops_and_comes_back_with_one_of_them(connect, lake, ns):
    sql = connect()
    write(sql, f"{ns}.kept", 1, 2)
    write(sql, f"{ns}.purged", 3)
    sql(f"DROP TABLE {ns}.kept")
    with pytest.raises(FlinkError, match="not empty"):
        sql(f"DROP DATABASE {ns} CASCADE")
    sql(f"DROP TABLE {ns}.purged")

    sql(f"DROP DATABASE {ns}")

    assert [name for (name,) in sql("SHOW DATABASES") if name == ns or name.startswith("icebin")] == []

    lake.purge_and_check(f"{ns}.purged")
    assert_sound(lake.restore(f"{ns}.kept"))

    assert (sql.tables(ns), sql.ids(f"{ns}.kept")) == (["kept"], [1, 2])
    assert lake.catalog().load_namespace_properties(ns)["team"] == "sales"


def test_the_embedded_catalog_serves_flink_too(flink):
    with Served() as served:
        lake = Deployment(served)
        sql = FlinkSql(flink, lake)
        sql("CREATE DATABASE sales")
        write(sql, "sales.orders", 1, 2)
        sql("DROP TABLE sales.orders")
        sql("DROP DATABASE sales")

        assert_sound(lake.restore("sales.orders"))
        assert sql.ids("sales.orders") == [1, 2]

        sql("DROP TABLE sales.orders")
        assert lake.purge("sales.orders")["outcome"] == "erased"
        assert [path for path in (served.home / "warehouse").rglob("*") if path.is_file()] == []
