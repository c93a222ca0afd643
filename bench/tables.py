"""Tables to measure with, and a small client to put them in a catalog."""

import json
import os
import uuid

import urllib3

from bench.measuring import timed
from tests.support.synthetic import PLACEHOLDER, SyntheticTable, put_local

NAMESPACE = "bench"


def put_empty_data(location, content):
    """Data files are empty, so that what is timed is not the disk freeing blocks."""
    put_local(location, b"" if content is PLACEHOLDER else content)


def table_of(files, manifests, snapshots, directory, put=put_empty_data):
    table = SyntheticTable(put, f"{directory}/{uuid.uuid4().hex}")
    for _ in range(snapshots):
        table.commit(files // snapshots, manifests=manifests // snapshots)
    if files >= 10_000:
        os.sync()
    return table


class Client:
    def __init__(self, url, token=None):
        self._url, self._token = url, token
        self._http = urllib3.PoolManager(maxsize=64, retries=False)
        self._http.request("POST", f"{url}/v1/namespaces", json={"namespace": [NAMESPACE]})

    def call(self, method, path, body=None):
        headers = {"authorization": f"Bearer {self._token}"} if path.startswith("/icebin") else {}
        answer = self._http.request(method, self._url + path, json=body, headers=headers)
        assert answer.status < 300, (path, answer.status, answer.data)
        return answer.data

    def api(self, method, path, body=None):
        return json.loads(self.call(method, f"/icebin/v1{path}", body))

    def register(self, table):
        """Returns the name that it has given the table."""
        name = f"t{uuid.uuid4().hex[:12]}"
        body = {"name": name, "metadata-location": table.metadata_location}
        self.call("POST", f"/v1/namespaces/{NAMESPACE}/register", body)
        return name

    def drop(self, name):
        self.call("DELETE", f"/v1/namespaces/{NAMESPACE}/tables/{name}?purgeRequested=true")
        return f"{NAMESPACE}.{name}"

    def deletion(self, ref):
        return self.api("GET", f"/deletions/resolve?ref={ref}")["deletion"]


def timed_purge(served, client, table):
    return timed_purge_of(served, client.drop(client.register(table)), table)


def timed_purge_of(served, ref, table):
    """The seconds that the whole command takes. Its receipt must count every file."""
    receipts = []
    took = timed(lambda: receipts.append(served.json("purge", ref, "--early", "--yes")))
    assert (receipts[0]["outcome"], receipts[0]["files_deleted"]) == ("erased", len(table.files)), receipts
    return took
