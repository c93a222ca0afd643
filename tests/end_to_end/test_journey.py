import shutil
import site
import sqlite3
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path

from tests.end_to_end.journey import travel
from tests.end_to_end.tables import files_of, ids_in, write_table
from tests.support.served import Served
from tests.support.services import wait_for

CHECKOUT = Path(__file__).parents[2]
PACKAGES = ("cli", "gateway", "workers", "lifecycle")


def test_drop_restore_expire_purge_and_restart_at_the_defaults(server):
    travel(server)


def test_a_wheel_installed_outside_the_checkout_does_the_same(tmp_path):
    environment = tmp_path / "environment"
    install_wheel(tmp_path / "dist", environment)
    settings = {"PYTHONPATH": "", "ICEBIN_JOBS__SWEEP_EVERY": "200ms"}

    with Served(tmp_path / "elsewhere", env=settings, executable=environment / "bin" / "icebin") as server:
        script = f"for name in {PACKAGES}: print(__import__(name).__file__)"
        sources = run(environment / "bin" / "python", "-c", script, cwd=server.folder, env=server.env)
        assert [Path(source).is_relative_to(environment) for source in sources.splitlines()] == [True] * 4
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


def install_wheel(dist, environment):
    """The new environment borrows this one's dependencies, which keeps the test quick and offline."""
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", dist, cwd=CHECKOUT)
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", *dist.iterdir()
    )
    # A directory named here is searched for packages, but not for the link to the checkout that it holds.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
