"""One cluster serves the whole folder. It has no worker of its own: each file starts what it needs."""

import json
from contextlib import ExitStack

import pytest

from tests.production.holding import HoldingProxy
from tests.production.watched import Watched
from tests.support.cluster import Cluster

SETTINGS = {
    "ICEBIN_LOG__FORMAT": "json",
    "ICEBIN_LOG__LEVEL": "debug",
    "ICEBIN_JOBS__SWEEP_EVERY": "500ms",
    "ICEBIN_JOBS__LEASE": "5s",
    "ICEBIN_JOBS__BACKOFF": "100ms",
    "ICEBIN_JOBS__MAX_ATTEMPTS": "4",
    # So that no job is handed back, and counts of attempts are exact.
    "ICEBIN_JOBS__SLICE": "1h",
}


@pytest.fixture(scope="package")
def running_cluster(tmp_path_factory, minio):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, gateways=2, processes=2, workers=0, env=SETTINGS, minio=minio) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def lines_seen():
    """So that a bad line fails only the test that caused it."""
    return set()


@pytest.fixture
def cluster(running_cluster, lines_seen):
    """Whatever a test has done to the processes, all that they wrote is JSON and holds no secret."""
    yield running_cluster
    secrets = (running_cluster.password, running_cluster.token, running_cluster.minio.secret_key)
    written = {
        line
        for process in running_cluster.processes
        for text in (process.log, process.output)
        for line in text.split("\n")[:-1]
    }
    new = written - lines_seen
    lines_seen |= new
    for line in new:
        assert not any(secret in line for secret in secrets), line
        assert line.startswith("{"), line
        assert {"time", "level", "logger", "message"} <= json.loads(line).keys()


@pytest.fixture(scope="module")
def start_worker(running_cluster):
    """Starts a worker behind proxies of its own, which lasts until the file's tests have ended."""
    cluster = running_cluster
    # An earlier file's workers were killed, and sweeps have piled up since.
    cluster.redis.discard_messages()
    with ExitStack() as exits:

        def start(concurrency):
            upstream = exits.enter_context(HoldingProxy(cluster.catalog.url))
            storage = exits.enter_context(HoldingProxy(cluster.minio.endpoint))
            process = cluster.add_worker(
                {
                    "ICEBIN_UPSTREAM": upstream.url,
                    # So that the test ends a hold, and no timeout does.
                    "ICEBIN_UPSTREAM__TIMEOUT": "10min",
                    "ICEBIN_STORAGE__S3__ENDPOINT": storage.url,
                    "ICEBIN_JOBS__CONCURRENCY": str(concurrency),
                }
            )
            exits.callback(cluster.remove, process)
            return Watched(process, upstream, storage)

        yield start
