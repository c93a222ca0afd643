"""The whole `icebin purge` command, with every check on, beside other purges of an equal table."""

import io
import os
import socket
import socketserver
import statistics
import tarfile
import threading
import time
from contextlib import contextmanager, suppress

from bench import peers
from bench.measuring import seconds
from bench.tables import Client, table_of, timed_purge
from tests.support.minio import Minio
from tests.support.served import Served

# PyIceberg takes minutes, so QUICK=1 leaves it out.
WITH_PYICEBERG = not os.environ.get("QUICK")


def _in_turns(contenders, make_table, counted):
    """The median of each. A first round warms all of them up and is not counted."""
    rounds = [{name: purge(make_table()) for name, purge in contenders.items()} for _ in range(counted + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in contenders}


def local():
    with Served() as served, peers.warm_java() as java:
        client = Client(served.url, served.token)

        def table():
            return table_of(100_000, 100, 5, served.home / "warehouse")

        contenders = {
            "rm -rf": peers.rm_rf,
            "icebin purge": lambda t: timed_purge(served, client, t),
            "Java": java,
        }
        times = _in_turns(contenders, table, 3)
        if WITH_PYICEBERG:
            times["PyIceberg"] = peers.pyiceberg(table(), served.folder)
    for name, took in times.items():
        yield f"100,000 local files: {name}", seconds(took, times["rm -rf"], "rm -rf")


def on_minio():
    with Minio() as minio, peers.warm_java(minio) as java:
        bucket = minio.make_bucket()
        root = f"s3://{bucket}/warehouse"

        def table():
            with _uploading(minio, bucket) as put:
                built = table_of(10_000, 10, 1, root, put)
            os.sync()
            return built

        with _serving_from(root, minio, minio.endpoint) as (served, client):
            times = _in_turns(
                {"icebin purge": lambda t: timed_purge(served, client, t), "Java": java}, table, 3
            )
            if WITH_PYICEBERG:
                times["PyIceberg"] = peers.pyiceberg(table(), served.folder, minio)
        for name, took in times.items():
            yield f"10,000 objects on MinIO: {name}", seconds(took, times["Java"], "Java")

        with (
            _counting_relay(minio.endpoint) as relay,
            _serving_from(root, minio, relay.url) as (served, client),
        ):
            timed_purge(served, client, table())
        yield "requests to S3, from the register to the receipt", len(relay.requests)


@contextmanager
def _uploading(minio, bucket):
    """Gives a `put`. MinIO unpacks one archive into objects much sooner than it takes them one by one."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:

        def put(location, content):
            member = tarfile.TarInfo(location.removeprefix(f"s3://{bucket}/"))
            member.size, member.mtime = len(content), int(time.time())
            archive.addfile(member, io.BytesIO(content))

        yield put
    unpack = {"snowball-auto-extract": "true"}
    minio.client.put_object(Bucket=bucket, Key="table.tar", Body=packed.getvalue(), Metadata=unpack)


@contextmanager
def _serving_from(root, minio, endpoint):
    access = minio.access | {"endpoint": endpoint}
    env = {f"ICEBIN_STORAGE__S3__{name.upper()}": value for name, value in access.items()}
    with Served(env=env | {"ICEBIN_EMBEDDED__WAREHOUSE": root}) as served:
        yield served, Client(served.url, served.token)


@contextmanager
def _counting_relay(endpoint):
    """Passes bytes on to the endpoint, and notes each request line among them."""
    host, port = endpoint.removeprefix("http://").split(":")
    requests = []

    def pour(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                requests.extend([None] * data.count(b" HTTP/1.1\r\n"))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, int(port))) as server:
                threading.Thread(target=pour, args=(server, self.request), daemon=True).start()
                pour(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.requests, relay.url = (
            True,
            requests,
            f"http://127.0.0.1:{relay.server_address[1]}",
        )
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()
