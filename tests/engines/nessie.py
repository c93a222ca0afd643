"""A real Nessie on loopback. It keeps its commits in memory, and its tables in a bucket of MinIO."""

import subprocess
from contextlib import suppress
from urllib.parse import quote

import urllib3

from tests.engines import maven
from tests.support.java import java25
from tests.support.services import free_port, wait_for

_S3 = "nessie.catalog.service.s3.default-options"


class Nessie:
    """Use it in a `with`. It has the warehouses `wh`, which is the default, and `other`."""

    def __init__(self, folder, minio):
        self.minio, self.bucket = minio, minio.make_bucket()
        self.root = f"s3://{self.bucket}"
        self._port, self._log = free_port(), folder / "nessie.log"
        self.url = f"http://127.0.0.1:{self._port}/iceberg"

    def __enter__(self):
        properties = {
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": self._port,
            "quarkus.management.host": "127.0.0.1",
            "quarkus.management.port": free_port(),
            "quarkus.otel.sdk.disabled": "true",
            "nessie.catalog.default-warehouse": "wh",
            "nessie.catalog.warehouses.wh.location": f"{self.root}/wh",
            "nessie.catalog.warehouses.other.location": f"{self.root}/other",
            f"{_S3}.endpoint": self.minio.endpoint,
            f"{_S3}.region": self.minio.region,
            f"{_S3}.path-style-access": "true",
            f"{_S3}.auth-type": "STATIC",
            f"{_S3}.access-key": "urn:nessie-secret:quarkus:minio",
            "minio.name": self.minio.access_key,
            "minio.secret": self.minio.secret_key,
        }
        java, [jar] = java25(), maven.artifacts("nessie_server")
        options = ["-Xmx400m", "-XX:TieredStopAtLevel=1", *(f"-D{k}={v}" for k, v in properties.items())]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [java, *options, "-jar", jar],
                env={"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"},
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(self._is_ready, "Nessie to start", 240)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def branch(self, name, source="main", type="BRANCH"):
        self._api("POST", f"trees?name={quote(name, safe='')}&type={type}", self._head(source))

    def tag(self, name):
        self.branch(name, type="TAG")

    def merge(self, source, into="main"):
        order = {"fromRefName": source, "fromHash": self._head(source)["hash"]}
        self._api("POST", f"trees/{self._pinned(into)}/history/merge", order)

    def delete(self, name):
        self._api("DELETE", f"trees/{self._pinned(name)}")

    def references(self):
        return [reference["name"] for reference in self._api("GET", "trees")["references"]]

    def names(self, reference, namespace):
        """Of the tables there, with those that Icebin hides."""
        entries = self._api("GET", f"trees/{self._pinned(reference)}/entries")["entries"]
        keys = (entry["name"]["elements"] for entry in entries)
        return sorted(key[-1] for key in keys if key[:-1] == [namespace])

    def files(self, location):
        prefix = location.removeprefix(f"{self.root}/") + "/"
        listing = self.minio.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return {found["Key"] for found in listing.get("Contents", ())}

    def _head(self, name):
        return self._api("GET", f"trees/{quote(name, safe='')}@")["reference"]

    def _pinned(self, name):
        return f"{quote(name, safe='')}@{self._head(name)['hash']}"

    def _api(self, method, path, body=None):
        url = f"http://127.0.0.1:{self._port}/api/v2/{path}"
        answer = urllib3.request(method, url, json=body, retries=False, timeout=60)
        assert answer.status < 300, answer.data
        return answer.json()

    def _is_ready(self):
        assert self._process.poll() is None, f"Nessie exited:\n{self._log.read_text()}"
        with suppress(urllib3.exceptions.HTTPError):
            return self._api("GET", "config")
        return False
