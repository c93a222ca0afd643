"""How long small requests wait, and how much memory the real server takes, while it handles the largest."""

import http.client
import json
import multiprocessing
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from bench.measuring import family, seconds, timed
from gateway.catalog.limits import MAX_TABLES, MAX_UPDATES, MAX_VALUES
from tests.support.served import Served

LIMIT = 64 << 20
# For each process of the server. It counts all writable memory, threads' stacks included.
MEMORY_CAP = 1 << 30
TABLES = "/v1/namespaces/bench/tables"
COMMIT, TRANSACTION = f"{TABLES}/t", "/v1/transactions/commit"
COLUMN = b'{"id":1%07d,"name":"c%07d","required":false,"type":"long"}'
SNAPSHOT = (
    b'{"snapshot-id":1%07d,"sequence-number":1%07d,"timestamp-ms":1700000000000,'
    b'"manifest-list":"s3://lake/t/metadata/snap.avro","summary":{"operation":"append"}}'
)
TABLE = b'{"metadata-location":"/lake/m","metadata":{"table-uuid":"%s","location":"/lake/t",%%s}}' % (
    str(uuid.UUID(int=1)).encode()
)


def run():
    with _upstream() as url, Served(args=["--upstream", url]) as served:
        for process in family(served.pid):
            process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        _send(served.port, "POST", COMMIT, b"{}", {})
        with _small_requests(served.port) as waits:
            time.sleep(2)
        idle = max(waits)
        yield "longest wait, with nothing else to do", seconds(idle)
        for what, expected, case in _cases():
            yield what, _measure(served, expected, idle, **case)


def _cases():
    """Give each case's name, the status that it must get, and its request. Bodies are made one at a time."""
    columns = _filled(b'{"updates":[{"action":"add-schema","schema":{"fields":[%s]}}]}', COLUMN)
    yield "a commit of a million columns", 200, {"body": columns}
    yield "  with an Idempotency-Key", 200, {"body": columns, "keyed": True}
    yield "  eight at once", 200, {"body": columns, "at_once": 8}
    properties = b'{"updates":[{"action":"set-properties","updates":{%s}}]}'
    yield "a commit of three million properties", 200, {"body": _filled(properties, b'"k%07d":"v%07d"')}
    yield "a commit of one string", 200, {"body": properties % (b'"k":"%s"' % (b"=," * (LIMIT // 2 - 50)))}
    added = b'{"action":"add-snapshot","snapshot":%s}' % SNAPSHOT
    yield "a commit of 300,000 snapshots", 200, {"body": _filled(b'{"updates":[%s]}', added)}
    most = b'{"updates":[%s]}' % b",".join([b"{}".ljust(LIMIT // MAX_UPDATES - 2)] * MAX_UPDATES)
    yield "the most updates", 200, {"body": most}
    most = b'{"x":[%s]}' % b",".join([b"0".ljust(7)] * (MAX_VALUES - 2))
    yield "the most values", 200, {"body": most}
    change = b'{"identifier":{"namespace":["bench"],"name":"t%%07d"},"updates":[%s,{"x":"%s"}]}' % (
        added,
        b"x" * (LIMIT // MAX_TABLES - 400),
    )
    changes = b",".join(change % ((number,) * 3) for number in range(MAX_TABLES))
    transaction = {"body": b'{"table-changes":[%s]}' % changes, "path": TRANSACTION, "keyed": True}
    yield "a transaction of the most tables, with a key", 200, transaction
    create = _filled(b'{"name":"new","schema":{"fields":[%s]}}', COLUMN)
    yield "a create of a million columns", 200, {"body": create, "path": TABLES}
    large = {"path": f"{TABLES}/large", "size": LIMIT}
    yield "a keyed commit whose answer has 64 MiB", 200, large | {"body": b"{}", "keyed": True}
    yield "the drop of that table", 204, large | {"body": b"", "method": "DELETE"}
    for item in (b"{}", b"[]", b"0", b'""'):
        yield f"refused: 64 MiB of {item.decode()}", 400, {"body": _filled(b'{"updates":[%s]}', item)}
    yield "refused: 64 MiB of [", 400, {"body": b'{"x":'.ljust(LIMIT, b"[")}
    inline = b'{"updates":[%s]}' % b",".join([b"{}"] * 14_000)
    yield "the most that is parsed in place, 32 at once", 200, {"body": inline, "at_once": 32}


def _filled(frame, item):
    """Repeat the item inside the frame up to the limit, with a new number for each `%07d`."""
    slots = item.count(b"%")
    times = (LIMIT - len(frame)) // (len(item % ((0,) * slots)) + 1)
    return frame % (
        b",".join(item % ((n,) * slots) for n in range(times))
        if slots
        else (item + b",") * (times - 1) + item
    )


def _measure(served, expected, idle, body, path=COMMIT, method="POST", keyed=False, at_once=1, size=None):
    def send(_):
        return _send(served.port, method, path, body, {"Idempotency-Key": str(uuid.uuid4())} if keyed else {})

    processes = family(served.pid)
    before = peak = _resident(processes)
    with _small_requests(served.port) as waits, ThreadPoolExecutor(at_once) as pool:
        began, sent = time.perf_counter(), [pool.submit(send, each) for each in range(at_once)]
        while not all(each.done() for each in sent):
            peak = max(peak, _resident(processes))
            time.sleep(0.01)
        took = time.perf_counter() - began
        # The events are stored after the answer.
        time.sleep(1)
    assert {each.result() for each in sent} == {expected}, ([each.result() for each in sent], served.log)
    gained = f"+{(peak - before) / 1e6:.0f} MB"
    multiple = f" ({(peak - before) / total:.1f} x)" if (total := (size or len(body)) * at_once) > 1e7 else ""
    return f"waited {seconds(max(waits), idle, 'idle')}; {gained}{multiple}; took {seconds(took)}"


def _resident(processes):
    """Add up the memory of the server's processes and of the children that read bodies for them."""
    total = 0
    for process in processes:
        with suppress(OSError, psutil.Error):
            total += process.memory_info().rss
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            children = [psutil.Process(int(pid)) for each in lists for pid in each.read_text().split()]
            total += sum(
                each.memory_info().rss for each in children if "large_json" in " ".join(each.cmdline())
            )
    return total


def _send(port, method, path, body, headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request(method, path, body, headers)
        answer = connection.getresponse()
        while answer.read(1 << 20):
            pass
        return answer.status


@contextmanager
def _small_requests(port):
    """Send loads and small commits from another process. At the end, the list has their times."""
    context, waits = multiprocessing.get_context("fork"), []
    ours, theirs = context.Pipe()

    def ask(*request):
        assert _send(port, *request, {}) == 200

    def keep_asking():
        times = []
        while not theirs.poll(0.005):
            times += [timed(ask, "GET", COMMIT, None), timed(ask, "POST", COMMIT, b'{"updates":[]}')]
        theirs.send(times)

    (asker := context.Process(target=keep_asking, daemon=True)).start()
    theirs.close()
    try:
        yield waits
    finally:
        ours.send("stop")
        waits += ours.recv()
        asker.join()


@contextmanager
def _upstream():
    """Serve a catalog that discards what it is sent, so that its own work hides nothing."""
    small, large = TABLE % b'"properties":{}', _filled(TABLE % b'"snapshots":[%s]', SNAPSHOT)
    fixed = {"config": {"defaults": {}, "overrides": {}}, "namespaces": {"namespaces": []}}

    class Discarding(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            left = int(self.headers.get("Content-Length") or 0)
            while left:
                left -= len(self.rfile.read(min(left, 1 << 20))) or left
            last = self.path.partition("?")[0].rpartition("/")[2]
            answer = (
                large if last == "large" else json.dumps(fixed[last]).encode() if last in fixed else small
            )
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Discarding) as server:
        server.socket.listen(128)
        (serving := multiprocessing.get_context("fork").Process(target=server.serve_forever)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            serving.terminate()
            serving.join()
