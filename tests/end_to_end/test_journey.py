import shutil
import sqlite3
from contextlib import closing

from tests.end_to_end.journey import travel
from tests.end_to_end.tables import files_of, ids_in, write_table
from tests.support.served import Served
from tests.support.services import wait_for


def test_drop_restore_expire_purge_and_restart_at_the_defaults(server):
    travel(server)


def test_losing_every_job_and_the_broker_loses_no_deletion_and_no_purge(tmp_path):
    with Served(tmp_path, env={"ICEBIN_JOBS__SWEEP_EVERY": "200ms"}) as server:
        catalog = server.catalog()
        write_table(catalog, "sales.retained")
        catalog.drop_table("sales.retained")
        server.json("policy", "set", "at-once", "--retain", "0")
        table = write_table(catalog, "sales.stuck")
        # Hiding a file blocks the purge, so that there is an unfinished job to lose.
        [manifest_list] = [path for path in files_of(table) if path.name.startswith("snap-")]
        hidden = manifest_list.rename(tmp_path / "hidden")
        catalog.purge_table("sales.stuck")
        wait_for(lambda: server.json("jobs", "list", "--state", "blocked"), "the job to block")
        ids = [deletion["id"] for deletion in server.json("list")]

        hidden.rename(manifest_list)
        (server.home / "broker").rename(tmp_path / "broker")
        shutil.rmtree(tmp_path / "broker")
        with closing(sqlite3.connect(server.home / "ledger.db", timeout=30)) as ledger, ledger:
            assert ledger.execute("DELETE FROM purge_job").rowcount == 1

        wait_for(lambda: server.json("show", "sales.stuck")["state"] == "purged", "the purge")
        assert files_of(table) == set()
        assert [deletion["id"] for deletion in server.json("list", "--all")] == ids
        server.json("restore", "sales.retained")
        assert ids_in(catalog, "sales.retained") == [0, 1, 2]
