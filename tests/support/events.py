"""Reading the feed as a consumer does, making events without a catalog, and a webhook's receiver."""

import base64
import hashlib
import hmac
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lifecycle.events.event import Event, now_us
from tests.support.stack import TOKEN

SECRET = "whsec_" + base64.b64encode(b"a secret of enough bytes!").decode()
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


def ask(gateway, body=None, *, token=None, path="/v1/events", **fields):
    token = token or getattr(gateway, "env", {}).get("ICEBIN_TOKEN", TOKEN)
    given = {name.replace("_", "-"): value for name, value in fields.items()}
    return gateway.request(
        "POST", path, given if body is None else body, {"authorization": f"Bearer {token}"}
    )


def feed_of(gateway, **options):
    """Every event that matches, through as many pages as it takes."""
    events, page = [], ask(gateway, **options).ok()
    while page["events"]:
        events += page["events"]
        page = ask(gateway, **options | {"continuation_token": page["continuation-token"]}).ok()
    return events


def metric(gateway, name):
    lines = gateway.request("GET", "/metrics").body.decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def told(events):
    """Each as its type and the names that it holds."""

    def line(operation):
        named = [operation[end] for end in ("identifier", "source", "destination") if end in operation]
        names = [[*each["namespace"], each["name"]] for each in named] or [operation["namespace"]]
        return " ".join([operation["operation-type"], *map(".".join, names)])

    return [line(event["operation"]) for event in events]


def create_table(gateway, name, prefix="", headers=None, **more):
    """Returns its UUID."""
    namespace, table = name.split(".")
    gateway.request("POST", f"/v1/{prefix}namespaces", {"namespace": [namespace]})
    body = {"name": table, "schema": SCHEMA, **more}
    created = gateway.request("POST", f"/v1/{prefix}namespaces/{namespace}/tables", body, headers)
    return created.ok()["metadata"]["table-uuid"]


def made_up(name, at_us=None, type="create-table", table_uuid=None, **more):
    *namespace, table = name.split(".")
    operation = {
        "operation-type": type,
        "identifier": {"namespace": namespace, "name": table},
        "table-uuid": table_uuid or str(uuid.uuid4()),
    }
    operations = [(operation | more, {"warehouse": "default"})]
    return Event.of_request(str(uuid.uuid4()), at_us or now_us(), {"id": "tester"}, operations)[0]


def is_signed(headers, body, secret=SECRET):
    """As the Standard Webhooks specification tells a receiver to check."""
    key = base64.b64decode(secret.removeprefix("whsec_"))
    content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body.decode()}"
    expected = base64.b64encode(hmac.new(key, content.encode(), hashlib.sha256).digest()).decode()
    return f"v1,{expected}" in headers["webhook-signature"].split(" ")


class Inbox(ThreadingHTTPServer):
    """Answers with each of `answers`, a status and headers, and then with 204. While `shut`, it hangs."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests, self.open = list(answers), [], threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def shut(self):
        self.open.clear()
        return self

    @property
    def events(self):
        return [json.loads(body)["data"] for _, _, body in self.requests]

    def handle_error(self, *_):
        """A sender that has given up has closed its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.server.open.wait()
        status, headers = self.server.answers.pop(0) if self.server.answers else (204, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
