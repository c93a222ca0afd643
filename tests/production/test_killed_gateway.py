"""A gateway is killed just after it has acknowledged an import, and takes its note of that with it."""

import psycopg

from lifecycle.references.full_scan import SMALL_CATALOG
from tests.support.cluster import Cluster
from tests.support.imports import add_files
from tests.support.services import wait_for

SETTINGS = {"ICEBIN_JOBS__SWEEP_EVERY": "500ms"}
INDEXED = """
    SELECT 1 FROM catalog_scan WHERE ended_at IS NOT NULL AND tables_listed > %s
    AND NOT EXISTS (SELECT 1 FROM changed_table) AND (SELECT reservations_seen FROM index_state) > 0
"""


def test_the_imported_file_survives_a_purge_that_would_have_relied_on_the_index(tmp_path):
    # A cluster of its own, since the shared one has a small catalog, in which each purge scans anyway.
    with Cluster(tmp_path, gateways=2, workers=0, env=SETTINGS) as cluster:
        old, new = cluster.add_table("db.old"), cluster.add_table("db.new")
        for number in range(SMALL_CATALOG):
            table = {"name": f"t{number}", "schema": {"type": "struct", "fields": []}}
            cluster.catalog.request("POST", "/v1/namespaces/db/tables", table).ok()
        deletion_id, doomed = cluster.gateway.drop("db.old"), cluster.gateways[1]
        cluster.add_worker()
        wait_for(lambda: cluster.sql(INDEXED, SMALL_CATALOG), "the first scan", 120)

        with psycopg.connect(cluster.database_url) as connection:
            # So that it cannot flush, however slow the kill.
            connection.execute("LOCK TABLE changed_table IN EXCLUSIVE MODE")
            add_files(doomed, "db.new", new, old.data_files[:1]).ok()
            cluster.remove(doomed)
        assert not cluster.sql("SELECT 1 FROM changed_table")

        cluster.gateway.order_purge(deletion_id).ok()
        receipt = cluster.wait_for_receipt(deletion_id)
        assert [(group["reason"], group["files"]) for group in receipt["kept"]] == [("shared", 1)]
        assert cluster.files_under(old.location) == set(old.data_files[:1])
