import json
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.production.watched import Dropped
from tests.support.cluster import freeze
from tests.support.services import wait_for
from tests.support.stack import table_path


def fetch(gateway, path):
    """On a new connection, which whichever process is awake accepts."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(gateway.url + path, timeout=60) as answer:
        return answer.read().decode()


def requests_counted(gateway):
    families = text_string_to_metric_families(fetch(gateway, "/metrics"))
    samples = [sample for family in families for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == "icebin_request_duration_seconds_count")


def test_a_gateways_metrics_add_up_its_processes_and_outlive_them(cluster):
    gateway = cluster.gateways[1]
    processes, expected = gateway.children(), requests_counted(gateway)
    assert len(processes) == 2
    for asleep, requests in zip(processes, (3, 4), strict=True):
        freeze(asleep)
        try:
            for _ in range(requests):
                fetch(gateway, "/v1/config")
            expected += requests
            assert requests_counted(gateway) == expected
        finally:
            asleep.resume()
    for process in processes:
        process.kill()
    wait_for(lambda: not any(map(psutil.Process.is_running, processes)), "the processes to be replaced")
    assert requests_counted(gateway) == expected


def test_the_logs_follow_a_deletion_from_its_request_to_its_job(cluster, start_worker):
    worker, gateway = start_worker(concurrency=1), cluster.gateway
    dropped = Dropped(cluster)
    gateway.restore(dropped.id).ok()
    gateway.request("DELETE", table_path(dropped.name), headers={"x-request-id": "r-17"}).ok()
    [drop] = [line for line in lines(gateway, request_id="r-17") if line["action"] == "dropped"]
    dropped.id = drop["deletion_id"]
    dropped.order_purge()
    dropped.expect_purged()
    wait_for(lambda: lines(worker.process, deletion_id=dropped.id, action="purged"), "the last line")
    of_job = lines(worker.process, job_id=dropped.job["id"], deletion_id=dropped.id)
    actions = dropped.history
    assert [line["action"] for line in of_job] == actions[actions.index("purge.begun") :]


def lines(process, **fields):
    logged = map(json.loads, process.log.split("\n")[:-1])
    return [line for line in logged if fields.items() <= line.items()]
