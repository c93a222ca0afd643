import json


def test_the_doctor_finds_the_parts_of_a_cluster_well_and_shows_no_secret(cluster, start_worker):
    start_worker(1).process.wait_until_ready()
    done = cluster.run("doctor", "--output", "json")
    report = json.loads(done.stdout)
    well = {finding["check"] for finding in report["findings"] if finding["status"] == "ok"}
    assert report["view"] == "server"
    assert well >= {"ledger", "events", "broker", "workers", "beat", "clock", "upstream", "drops", "storage"}
    assert not any(secret in done.stdout for secret in (cluster.password, cluster.minio.secret_key))
    assert not [path for path in cluster.files_under(cluster.warehouse) if "icebin_doctor" in path]
