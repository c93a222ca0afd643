"""Icebin as it runs in production, on loopback: PostgreSQL, Redis, and a real process for each part.

with Cluster(gateways=2, workers=3, env={"ICEBIN_JOBS__LEASE": "3s"}) as cluster:
    table = cluster.add_table("sales.orders", files=100)
    deletion_id = cluster.gateway.drop("sales.orders")
    cluster.workers[0].kill()
    cluster.gateway.order_purge(deletion_id).ok()
    receipt = cluster.wait_for_receipt(deletion_id)
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
import urllib3
from psycopg.rows import dict_row

from lifecycle.names import TableName
from tests.support.installation import ICEBIN, search_paths
from tests.support.postgres import Postgres
from tests.support.redis import Redis
from tests.support.services import free_port, wait_for
from tests.support.stack import Reply, namespace_path, table_path
from tests.support.synthetic import SyntheticTable, put_local

# What a request raises when its server is down, or dies before it has answered.
NoAnswer = urllib3.exceptions.HTTPError


class _Controlled:
    """For a class with `_process`, `start` and `kill`."""

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process.poll() is None

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def freeze(self):
        """Returns once it and all its children have stopped."""
        leader = psutil.Process(self.pid)
        freeze(leader)
        for child in self.children():
            freeze(child)

    def thaw(self):
        if self.running:
            for process in [*self.children(), psutil.Process(self.pid)]:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def restart(self):
        self.kill()
        self.start()


def freeze(process):
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        wait_for(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE), "it to freeze")


class Database(_Controlled, Postgres):
    def stop(self):
        self.thaw()
        super().stop()

    kill = stop


class Broker(_Controlled, Redis):
    def kill(self):
        self.stop()

    def flush(self):
        self.client.flushall()

    def discard_messages(self):
        """Empties the queues, and forgets what killed workers took, which Redis would keep for an hour."""
        self.client.delete("icebin", "icebin-sweep", "unacked", "unacked_index")


class Process(_Controlled):
    """One long-running command, with a home of its own, in a process group of its own."""

    def __init__(self, name, command, folder, env):
        self.name, self.command = name, [*map(str, command)]
        self.folder = Path(folder) / name
        self.home = self.folder / "home"
        self.env = {"ICEBIN_HOME": str(self.home)} | env
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def log(self):
        """Its standard error, over all its starts."""
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def output(self):
        return (self.folder / "stdout").read_text(errors="replace")

    def launch(self):
        """Start it without waiting."""
        with (self.folder / "stdout").open("ab") as stdout, (self.folder / "stderr").open("ab") as stderr:
            self._process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        return self

    def start(self):
        self.launch().wait_until_ready()

    def wait_until_ready(self):
        def ready():
            assert self.running, f"{self.name} exited with {self._process.returncode}:\n{self.log}"
            return self.is_ready()

        wait_for(ready, f"{self.name} to get ready", 120)

    def is_ready(self):
        return True

    def kill(self):
        """SIGKILL to its whole group, as when its machine is lost."""
        # The id of a group stays taken for as long as its leader has not been waited for.
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def terminate(self):
        """SIGTERM to it alone, as from a container's runtime. Follow it with `wait`."""
        self._process.terminate()

    def wait(self):
        return self._process.wait(120)


class Background(Process):
    """A worker or a beat, which is ready once it has touched its file."""

    def __init__(self, name, command, folder, env, sign_of_life):
        super().__init__(name, command, folder, env)
        self.sign_of_life = self.home / sign_of_life

    def launch(self):
        self.sign_of_life.unlink(missing_ok=True)
        return super().launch()

    def is_ready(self):
        return self.sign_of_life.exists()


class Client:
    """Calls the catalog and the management API at one address. Threads may share it."""

    def __init__(self, url, token):
        self.url, self._token = url, token
        self._http = urllib3.PoolManager(retries=False, maxsize=64, timeout=120)

    def request(self, method, path, body=None, headers=None):
        content = None if body is None else json.dumps(body).encode()
        headers = {"content-type": "application/json", **(headers or {})}
        reply = self._http.request(method, self.url + path, body=content, headers=headers)
        return Reply(reply.status, reply.headers, reply.data)

    def api(self, method, path, body=None, headers=None):
        headers = {"authorization": f"Bearer {self._token}", **(headers or {})}
        return self.request(method, f"/icebin/v1{path}", body, headers)

    def catalog(self, **properties):
        from pyiceberg.catalog.rest import RestCatalog

        return RestCatalog("icebin", uri=self.url, **properties)

    def register(self, name, metadata_location):
        table = TableName.parse(name)
        self.request("POST", "/v1/namespaces", {"namespace": table.namespace})
        body = {"name": table.name, "metadata-location": metadata_location}
        return self.request("POST", f"{namespace_path(table.namespace)}/register", body)

    def exists(self, name):
        return self.request("HEAD", table_path(name)).status == 204

    def drop(self, name, *, purge=False):
        """Drops it as an engine would, and returns the deletion's id."""
        self.request("DELETE", f"{table_path(name)}?purgeRequested={purge}").ok()
        return self.api("GET", f"/deletions/resolve?ref={quote(name)}").ok()["deletion"]["id"]

    def show(self, deletion_id):
        return self.api("GET", f"/deletions/{deletion_id}").ok()

    def restore(self, deletion_id, **order):
        return self.api("POST", f"/deletions/{deletion_id}/restore", order)

    def order_purge(self, deletion_id, **order):
        return self.api("POST", f"/deletions/{deletion_id}/purge", {"early": True} | order)

    def history(self, deletion_id):
        return [entry["action"] for entry in self.api("GET", f"/deletions/{deletion_id}/history").ok()]


class Listener(Process, Client):
    """A gateway or the catalog. It keeps its port over restarts."""

    def __init__(self, name, command, folder, env, probe):
        self.port, self._probe = free_port(), probe
        Process.__init__(self, name, [*command, "--port", self.port], folder, env)
        Client.__init__(self, f"http://127.0.0.1:{self.port}", env["ICEBIN_TOKEN"])

    def is_ready(self):
        with suppress(NoAnswer):
            return self.request("GET", self._probe).status == 200
        return False


class Cluster:
    """Use it in a `with`, which returns when every part is ready and leaves no process behind.

    `env` goes to every part, over the cluster's own settings. `processes` is the number for each gateway.
    `minio`, a running `Minio`, puts the warehouse in a new bucket. `durable` keeps PostgreSQL's fsync on.
    Without a `folder` it makes a temporary one, and removes it at the end.
    """

    def __init__(
        self, folder=None, *, gateways=1, workers=1, beats=1, processes=1, env=None, minio=None, durable=False
    ):
        self.folder, self.minio = folder and Path(folder).resolve(), minio
        self.postgres, self.redis = Database(durable=durable), Broker()
        # Both servers take any password. It is in their URLs so that a test can look for it in the logs.
        self.token, self.password = secrets.token_hex(16), secrets.token_hex(16)
        self.gateways, self.workers, self.beats, self.processes = [], [], [], []
        self._wanted, self._given = (gateways, processes, workers, beats), env or {}

    def __enter__(self):
        with ExitStack() as exits:
            if self.folder is None:
                self.folder = Path(tempfile.mkdtemp(prefix="icebin-cluster-")).resolve()
                exits.callback(shutil.rmtree, self.folder, ignore_errors=True)
            exits.enter_context(self.postgres)
            exits.enter_context(self.redis)
            exits.callback(self._kill_all)
            self._start()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    @property
    def gateway(self):
        return self.gateways[0]

    # Each of these launches one more process and does not wait for it.

    def add_gateway(self, env=None, *, processes=1):
        command = [*ICEBIN, "serve", "--gateway-only", "--processes", processes]
        return self._add(self.gateways, Listener, "gateway", command, env, "/healthz")

    def add_worker(self, env=None):
        return self._add(self.workers, Background, "worker", [*ICEBIN, "worker"], env, "worker.alive")

    def add_beat(self, env=None):
        return self._add(self.beats, Background, "beat", [*ICEBIN, "beat"], env, "beat.alive")

    def remove(self, process):
        """Kill it for good. It stays in `processes`, with its log."""
        process.kill()
        for group in (self.gateways, self.workers, self.beats):
            if process in group:
                group.remove(process)

    def run(self, *args, env=None):
        """A real command, finished. See its `returncode`, `stdout` and `stderr`."""
        own = {"ICEBIN_HOME": str(self.folder / "operator")}
        own |= {"ICEBIN_URL": self.gateway.url} if self.gateways else {}
        return subprocess.run(
            [*ICEBIN, *map(str, args)],
            env=self.env | own | (env or {}),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def sql(self, statement, *parameters):
        """Straight to the ledger. Returns the rows as dicts."""
        with psycopg.connect(self.database_url, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def put(self, location, content):
        if self.minio:
            bucket, _, key = location.removeprefix("s3://").partition("/")
            self.minio.client.put_object(Bucket=bucket, Key=key, Body=content)
        else:
            put_local(location, content)

    def files_under(self, directory):
        if not self.minio:
            return {str(path) for path in Path(directory).rglob("*") if path.is_file()}
        bucket, _, key = directory.removeprefix("s3://").partition("/")
        pages = self.minio.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{key}/")
        return {f"s3://{bucket}/{item['Key']}" for page in pages for item in page.get("Contents", ())}

    def add_table(self, name, *, files=3, location=None):
        """A `SyntheticTable`, registered through the first gateway."""
        table = SyntheticTable(self.put, location or f"{self.warehouse}/{name}")
        table.commit(files)
        self.gateway.register(name, table.metadata_location).ok()
        return table

    def wait_for_receipt(self, deletion_id, seconds=90):
        def purged():
            deletion = self.gateway.show(deletion_id)
            assert (deletion["job"] or {}).get("state") not in ("blocked", "failed"), deletion["job"]
            return deletion["state"] == "purged"

        wait_for(purged, f"the purge of {deletion_id}", seconds)
        return self.gateway.api("GET", f"/deletions/{deletion_id}/receipt").ok()

    def _start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.database_url = self.postgres.make_database()
        self.warehouse = f"s3://{self.minio.make_bucket()}/lake" if self.minio else str(self.folder / "lake")
        self.env = outside_environment() | self._settings() | self._given
        self.catalog = Listener("catalog", [*ICEBIN, "catalog"], self.folder, self.env, "/v1/config")
        self.processes.append(self.catalog.launch())
        self.env.setdefault("ICEBIN_UPSTREAM", self.catalog.url)
        upgraded = self.run("db", "upgrade")
        assert upgraded.returncode == 0, upgraded.stderr
        gateways, processes, workers, beats = self._wanted
        for _ in range(gateways):
            self.add_gateway(processes=processes)
        for _ in range(workers):
            self.add_worker()
        for _ in range(beats):
            self.add_beat()
        for process in self.processes:
            process.wait_until_ready()

    def _settings(self):
        access = self.minio.access if self.minio else {}
        return {f"ICEBIN_STORAGE__S3__{name.upper()}": value for name, value in access.items()} | {
            "ICEBIN_DATABASE_URL": self.database_url.replace("@", f":{self.password}@"),
            "ICEBIN_BROKER_URL": self.redis.url.replace("//", f"//default:{self.password}@"),
            "ICEBIN_TOKEN": self.token,
            "ICEBIN_STORAGE__ROOTS": self.warehouse,
            "ICEBIN_EMBEDDED__WAREHOUSE": self.warehouse,
        }

    def _add(self, group, kind, role, command, env, sign):
        process = kind(f"{role}-{len(self.processes)}", command, self.folder, self.env | (env or {}), sign)
        self.processes.append(process.launch())
        group.append(process)
        return process

    def _kill_all(self):
        for process in self.processes:
            process.kill()


def outside_environment():
    """This process's variables, less any that could steer Icebin or lead it off this machine."""
    steering = ("ICEBIN_", "AWS_", "PYICEBERG_", "CELERY_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(steering) and not name.lower().endswith("_proxy")
    } | {
        **search_paths(),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
