"""What the gateway adds to loadTable, beside the upstream itself and nginx as a plain proxy."""

import http.client
import json
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from bench.measuring import peak_memory, seconds, timed
from bench.tables import table_of
from tests.support.served import Served
from tests.support.services import free_port, missing, wait_for

SMALL, LARGE = (f"/v1/namespaces/bench/tables/{name}" for name in ("small", "large"))


def run():
    for program in ("nginx", "wrk"):
        if not shutil.which(program):
            missing(program, "apt-get install nginx-light wrk")
    with tempfile.TemporaryDirectory(prefix="icebin-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        _write_answers(folder)
        # The upstream is nginx serving files, so that its own work hides nothing of a proxy's.
        with _nginx(folder, f"root {folder}; default_type application/json;") as direct:
            proxying = 'proxy_pass http://catalog; proxy_http_version 1.1; proxy_set_header Connection "";'
            pool = f"upstream catalog {{ server 127.0.0.1:{direct}; keepalive 32; }}"
            with (
                _nginx(folder, proxying, pool) as nginx,
                Served(args=["--upstream", f"http://127.0.0.1:{direct}"]) as served,
            ):
                yield from _measure({"direct": direct, "nginx": nginx, "Icebin": served.port}, served)


def _measure(ports, served):
    latency = _latencies(ports)
    for name, median in latency.items():
        yield (
            f"loadTable, median: {name}",
            f"{seconds(median)} (+{(median - latency['direct']) * 1000:.2f} ms)",
        )
    rates = {name: _requests_a_second(port) for name, port in ports.items()}
    for name, rate in rates.items():
        yield (
            f"requests a second, 16 connections: {name}",
            f"{rate:,.0f} ({rate / rates['nginx']:.2f} x nginx)",
        )
    with peak_memory(served.pid) as memory, closing(_connect(served.port)) as connection:
        size = [len(_get(connection, LARGE)) for _ in range(10)][-1] / 1e6
    growth = max(high - low for low, high in memory.values())
    yield (
        f"memory gained while passing {size:.0f} MB answers",
        f"{growth:.1f} MB ({growth / size:.2f} x one answer)",
    )


def _write_answers(folder):
    table = table_of(10, 10, 10, folder / "tables")
    answer = {"metadata-location": table.metadata_location, "metadata": table.metadata, "config": {}}
    snapshots = table.metadata["snapshots"]
    many = snapshots * (20_000_000 // len(json.dumps(snapshots)))
    large = answer | {"metadata": table.metadata | {"snapshots": many}}
    for path, document in {
        "/v1/config": {"defaults": {}, "overrides": {}},
        SMALL: answer,
        LARGE: large,
    }.items():
        file = folder / path[1:]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(document))


@contextmanager
def _nginx(folder, location, more=""):
    port = free_port()
    temporary = " ".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (config := folder / f"{port}.conf").write_text(
        f"daemon off; pid {folder}/{port}.pid; error_log {folder}/errors; events {{}}"
        f" http {{ access_log off; keepalive_requests 10000000; {temporary} {more}"
        f" server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }} }}"
    )
    with subprocess.Popen(["nginx", "-c", config]) as server:
        try:
            wait_for(lambda: _listens(port), "nginx")
            yield port
        finally:
            server.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _connect(port):
    return http.client.HTTPConnection("127.0.0.1", port)


def _get(connection, path):
    connection.request("GET", path)
    answer = connection.getresponse()
    assert answer.status == 200
    return answer.read()


def _latencies(ports):
    connections = {name: _connect(port) for name, port in ports.items()}
    rounds = [{name: timed(_get, each, SMALL) for name, each in connections.items()} for _ in range(3000)]
    return {name: statistics.median(times[name] for times in rounds[500:]) for name in ports}


def _requests_a_second(port):
    command = [
        "wrk",
        "--threads",
        "1",
        "--connections",
        "16",
        "--duration",
        "5s",
        f"http://127.0.0.1:{port}{SMALL}",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
