"""A whole life of some tables with a marked secret in every place that can hold one."""

import base64
import json
import socket
import threading
import uuid
from contextlib import contextmanager

import pyarrow as pa

from gateway.asgi import Answer, json_answer
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.served import Served
from tests.support.services import wait_for
from tests.support.stack import Stack, serving

MARK = "s3cr3t-mark"
SIGNING_KEY = base64.b64encode(f"{MARK}-of-the-webhook-that-is-long".encode()).decode()
PROPERTIES = {
    "s3.secret-access-key": f"{MARK}-property",
    "jdbc.url": f"jdbc:postgresql://etl:{MARK}-in-a-url@db/x",
    "vendor.api_key": f"{MARK}-key",
}


def vending(app):
    """Adds credentials to each answer that holds a table."""

    async def wrapped(scope, receive, send):
        messages = []

        async def keep(message):
            messages.append(message)

        await app(scope, receive, keep)
        body = b"".join(message.get("body", b"") for message in messages)
        if b'"metadata-location"' not in body:
            return await Answer(messages[0]["status"], [], body).send_to(send)
        vended = {"s3.session-token": f"{MARK}-vended"}
        extra = {"config": vended, "storage-credentials": [{"prefix": "s3://", "config": vended}]}
        return await json_answer(200, json.loads(body) | extra).send_to(send)

    return wrapped


@contextmanager
def all_that_reaches(redis):
    heard = bytearray()
    with socket.create_connection(("127.0.0.1", redis.port)) as monitor:
        monitor.sendall(b"MONITOR\r\n")

        def listen():
            while data := monitor.recv(1 << 16):
                heard.extend(data)

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            yield heard
        finally:
            monitor.shutdown(socket.SHUT_RDWR)
            listener.join()


def spellings(secret):
    """As it is, and in base64 at each of the three alignments, which is how Celery wraps a message."""
    raw = secret.encode()
    return [raw, *(base64.b64encode(b"\0" * n + raw)[4:-4] for n in range(3))]


def test_no_secret_reaches_the_ledger_the_broker_a_log_an_export_or_a_receipt(tmp_path, redis_server):
    delivered = []

    async def receiver(_scope, receive, send):
        delivered.append((await receive())["body"])
        await Answer(204, []).send_to(send)

    with (
        Stack(tmp_path / "upstream", wrap_upstream=vending) as upstream,
        Issuer() as issuer,
        serving(receiver) as hook,
        all_that_reaches(redis_server) as broker,
    ):
        webhook = {"name": "team", "url": f"{hook}/{MARK}-path", "secret": f"whsec_{SIGNING_KEY}"}
        env = {
            "ICEBIN_UPSTREAM": upstream.upstream_url,
            "ICEBIN_UPSTREAM__TOKEN": f"{MARK}-service",
            "ICEBIN_TOKEN": f"{MARK}-admin",
            "ICEBIN_BROKER_URL": redis_server.url,
            "ICEBIN_STORAGE__ROOTS": upstream.root,
            "ICEBIN_OIDC__ISSUER": issuer.name,
            "ICEBIN_OIDC__AUDIENCE": AUDIENCE,
            "ICEBIN_EVENTS__WEBHOOKS": json.dumps([webhook]),
            "ICEBIN_JOBS__SWEEP_EVERY": "0.3s",
            "ICEBIN_LOG__LEVEL": "debug",
        }
        with Served(tmp_path / "icebin", env=env) as served:
            secrets, printed = live_a_life(served, issuer)
            wait_for(lambda: any(b"x-icebin.purged" in body for body in delivered), "the webhook")
    stored = {file.name: file.read_bytes() for file in served.folder.rglob("*") if file.is_file()}
    assert b"orders" in stored["ledger.db"] + stored.get("ledger.db-wal", b"") and b"icebin.purge" in broker
    places = stored | printed | {"broker": bytes(broker), "webhook": b"".join(delivered)}
    sought = [spelling for secret in (MARK, SIGNING_KEY, *secrets) for spelling in spellings(secret)]
    assert [place for place, content in places.items() if any(each in content for each in sought)] == []


def live_a_life(served, issuer):
    """Returns the secrets that came into being, and what each export printed."""
    jwt = issuer.token("etl")
    token = served.json("token", "create", "ops", "--role", "operator")["token"]
    served.json("role", "bind", "admin", "--subject", "etl")
    catalog, rows = served.catalog(token=f"{MARK}-client"), pa.table({"id": [1, 2, 3]})
    catalog.create_namespace("sales", PROPERTIES)
    table = catalog.create_table("sales.new", rows.schema, properties=PROPERTIES)
    table.append(rows)
    table.transaction().set_properties({"password": f"{MARK}-later"}).commit_transaction()
    assert MARK in catalog.rename_table("sales.new", "sales.orders").config["s3.session-token"]
    catalog.drop_table("sales.orders")
    assert served.run("restore", "sales.orders", env={"ICEBIN_TOKEN": token}).returncode == 0
    keyed = {"Authorization": f"Bearer {jwt}", "Idempotency-Key": str(uuid.uuid4())}
    assert served.request("DELETE", "/v1/namespaces/sales/tables/orders", headers=keyed)[0] == 204
    catalog.drop_namespace("sales")
    assert served.run("list", env={"ICEBIN_TOKEN": f"{MARK}-wrong"}).returncode == 1
    assert served.run("purge", "sales.orders", "--early", "--yes", env={"ICEBIN_TOKEN": jwt}).returncode == 0
    exports = ["audit export", "setup export", "receipt sales.orders", "list --all", "events", "token list"]
    printed = {}
    for command in exports:
        done = served.run(*command.split(), *([] if "export" in command else ["-o", "json"]))
        assert done.returncode == 0 and done.stdout, (command, done.stderr)
        printed[command] = (done.stdout + done.stderr).encode()
    printed["metrics"] = served.request("GET", "/metrics")[1]
    return [token.rpartition("_")[2], jwt.rpartition(".")[2]], printed
