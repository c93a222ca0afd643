"""Real servers with their default limits: while clients stall, and while they are told to stop."""

import json
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.production.holding import HoldingProxy
from tests.support.cluster import Listener, outside_environment
from tests.support.installation import ICEBIN
from tests.support.raw_http import HALF_HEADERS, RawClient, head, is_refused
from tests.support.services import wait_for
from tests.support.stack import table_path

NAMESPACE = json.dumps({"namespace": ["sales"]}).encode()


@pytest.fixture
def exits():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def launch(tmp_path, exits):
    """Launches a command that listens, by itself and with 1,024 descriptors."""

    def launch(command, **env):
        limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *ICEBIN, command]
        env = outside_environment() | {"ICEBIN_TOKEN": "token-for-tests"} | env
        server = Listener(command, limited, tmp_path, env, "/v1/config").launch()
        exits.callback(server.kill)
        return server

    return launch


def begin_upload(server, exits):
    """Returns a client that has been asked for the body with which it creates a namespace."""
    request = head("POST", "/v1/namespaces", len(NAMESPACE), "expect: 100-continue")
    client = exits.enter_context(RawClient(server.port, request))
    assert client.recv(100).startswith(b"HTTP/1.1 100")
    return client


def test_clients_that_stall_neither_keep_others_out_nor_stay(launch, exits):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    exits.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    servers, stalled = [launch("serve"), launch("catalog")], []
    for server in servers:
        server.wait_until_ready()
    for server in servers:
        starts = [b"", HALF_HEADERS, head("POST", "/v1/namespaces", 100) + b"{"]
        stalled.append([exits.enter_context(RawClient(server.port, starts[n % 3])) for n in range(1100)])
        with RawClient(server.port, head("POST", "/v1/namespaces", len(NAMESPACE)) + NAMESPACE) as honest:
            assert honest.answer()[0] == 200

    for server, clients in zip(servers, stalled, strict=True):
        assert [client.error()[0] for client in clients[-3::2]] == [408, 408]
        for client in clients:
            client.rest()
        assert "Traceback" not in server.log


def test_a_gateway_lets_a_slow_commit_finish_and_refuses_new_clients_meanwhile(cluster, exits):
    cluster.add_table("draining.orders")
    upstream = exits.enter_context(HoldingProxy(cluster.catalog.url))
    gateway = cluster.add_gateway({"ICEBIN_UPSTREAM": upstream.url, "ICEBIN_UPSTREAM__TIMEOUT": "2min"})
    exits.callback(cluster.remove, gateway)
    gateway.wait_until_ready()
    hold = upstream.hold("POST", "draining/tables/orders")
    change = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"landed": "yes"}}]}
    commit = exits.enter_context(ThreadPoolExecutor(1)).submit(
        gateway.request, "POST", table_path("draining.orders"), change
    )
    exits.callback(hold.cut)
    hold.wait()

    gateway.terminate()

    time.sleep(9)  # The commit outlasts the 8 s that a service without a drain is given.
    assert not commit.done(), commit.result()
    assert is_refused(gateway.port)
    hold.release()
    assert commit.result().ok()["metadata"]["properties"]["landed"] == "yes"
    assert gateway.wait() == 0


@pytest.mark.parametrize(
    ("command", "send", "number"),
    [
        ("serve", os.kill, signal.SIGTERM),
        ("serve", os.killpg, signal.SIGTERM),
        ("serve", os.killpg, signal.SIGINT),
        ("catalog", os.kill, signal.SIGTERM),
    ],
    ids=["serve", "serve-whole-group", "serve-ctrl-c", "catalog"],
)
def test_the_embedded_catalog_serves_the_requests_that_drain(launch, exits, command, send, number):
    server = launch(command)
    server.wait_until_ready()
    upload = begin_upload(server, exits)

    send(server.pid, number)

    wait_for(lambda: is_refused(server.port), "the port to close")
    upload.sendall(NAMESPACE)
    assert upload.answer()[0] == 200
    assert server.wait() == 0


def test_a_request_that_outlasts_the_upstreams_timeout_gets_the_protocols_error(launch, exits):
    server = launch("serve", ICEBIN_UPSTREAM__TIMEOUT="1s")
    server.wait_until_ready()
    upload = begin_upload(server, exits)

    server.terminate()

    assert upload.error()[:2] == (503, "ServiceUnavailableException")
    assert (server.wait(), "Traceback" in server.log) == (0, False)
