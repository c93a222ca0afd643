"""An upstream whose `/v1/config` is sparse, or refused to Icebin, works as any other."""

import threading

import pytest

from gateway.asgi import json_answer
from tests.support.nessie import NessieStack
from tests.support.stack import Stack, table_path
from tests.support.vendors import Vendor


def with_config(status, document):
    class Configured(Vendor):
        async def answer(self, call):
            if call.path == "config" and call.token != "engine":
                return json_answer(status, document)
            return await super().answer(call)

    return Configured


@pytest.mark.parametrize("config", [{}, {"defaults": None, "overrides": None}])
def test_a_purge_works_with_a_sparse_config(tmp_path, config):
    with Stack(tmp_path, wrap_upstream=with_config(200, config)) as stack:
        stack.catalog = lambda plain=stack.catalog: plain(token="engine")
        stack.create("a.t")
        assert stack.purge(stack.drop("a.t", purge=True))["outcome"] == "erased"


def test_creates_and_drops_work_with_a_sparse_config_and_a_named_warehouse(tmp_path):
    with Stack(tmp_path, wrap_upstream=with_config(200, {}), upstream={"warehouses": ["wh"]}) as stack:
        stack.catalog = lambda plain=stack.catalog: plain(token="engine")
        stack.create("a.t")
        stack.drop("a.t")


def test_a_purge_works_where_config_wants_a_warehouse_in_its_own_words(tmp_path):
    refusal = {"error_code": "INVALID_ARGUMENT", "message": "Must supply a warehouse"}
    with Stack(tmp_path, wrap_upstream=with_config(400, refusal)) as stack:
        stack.catalog = lambda plain=stack.catalog: plain(token="engine")
        stack.create("a.t")
        assert stack.purge(stack.drop("a.t", purge=True))["outcome"] == "erased"


def test_a_table_named_with_an_at_sign_is_dropped_while_config_is_refused(tmp_path):
    refusal = {"error": {"message": "no", "type": "ForbiddenException", "code": 403}}
    with Stack(tmp_path, wrap_upstream=with_config(403, refusal)) as stack:
        stack.catalog = lambda plain=stack.catalog: plain(token="engine")
        stack.create("a.t#1", rows=0, location=f"{stack.warehouse}/x")
        stack.request("DELETE", table_path("a.t#1"), headers={"authorization": "Bearer engine"}).ok()


def test_nessie_without_a_default_warehouse_still_serves_engines(tmp_path):
    with NessieStack(tmp_path, default_warehouse=None) as stack:
        stack.prefix = "main|wh"
        stack.catalog = lambda plain=stack.catalog: plain(warehouse="wh")
        stack.create("a.t")
        stack.restore(stack.drop("a.t")).ok()


def test_a_hold_on_main_stops_a_new_uuid_through_an_alias_after_one_failed_config(tmp_path):
    with NessieStack(tmp_path) as stack:
        stack.create("a.t", rows=0)
        stack.api("POST", "/holds", {"target": "a", "case": "c", "reason": "r"}).ok()
        stack.restart()
        stack.prefix = "main|wh"
        stack.wire.fail("GET", "/config", status=503)
        update = {"action": "assign-uuid", "uuid": "11111111-1111-4111-8111-111111111111"}
        reply = stack.request("POST", table_path("a.t"), {"requirements": [], "updates": [update]})
        sent = [target for method, target, _ in stack.wire.requests if method == "POST" and "%7C" in target]
        assert (reply.status in (403, 502, 503), sent) == (True, [])


def test_a_pause_needs_no_upstream(tmp_path):
    with NessieStack(tmp_path, upstream={"warehouses": ["wh"]}) as stack:
        stack.create("a.t", rows=0)
        paused, waited_in_vain = threading.Event(), []
        stack.wire.fail("GET", "/config", before=lambda: waited_in_vain.append(not paused.wait(10)), times=9)
        stack.restart()
        stack.api("POST", "/pause", {"reason": "x"}).ok()
        paused.set()
        assert not any(waited_in_vain)
