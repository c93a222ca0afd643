import json

import trustme

from tests.end_to_end.tables import write_table
from tests.support.redis import Redis
from tests.support.served import Served
from tests.support.services import wait_for


def test_no_part_talks_to_redis_until_its_certificate_is_right(tmp_path):
    authority, wrong, right = trustme.CA(), tmp_path / "wrong.pem", tmp_path / "right.pem"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("other.example.com").private_key_and_cert_chain_pem.write_to_path(wrong)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(right)
    with Redis(wrong) as redis:
        redis.client.config_resetstat()
        env = {
            "ICEBIN_BROKER_URL": f"rediss://default:sesame@127.0.0.1:{redis.tls_port}/0",
            "ICEBIN_JOBS__SWEEP_EVERY": "500ms",
            "ICEBIN_LOG__FORMAT": "json",
            "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
        }
        with Served(tmp_path, env=env) as server:
            assert (
                "certificate verify failed"
                in json.loads(server.request("GET", "/readyz")[1])["checks"]["broker"]
            )
            wait_for(lambda: distrustful(server) >= {"worker", "beat"}, "both to refuse the certificate")
            assert not {"cmdstat_auth", "cmdstat_hello"} & redis.client.info("commandstats").keys()

            redis.client.execute_command(
                "CONFIG SET", "tls-cert-file", str(right), "tls-key-file", str(right)
            )

            write_table(catalog := server.catalog(), "sales.orders")
            catalog.drop_table("sales.orders")
            assert server.json("purge", "sales.orders", "--early", "--yes")["outcome"] == "erased"
            wait_for(lambda: server.request("GET", "/readyz?strict")[0] == 200, "a sweep")
            assert "sesame" not in server.log


def distrustful(server):
    """Returns the parts of Celery that have logged a certificate which they do not trust."""
    lines = [line for line in server.log.split("\n")[:-1] if "certificate verify failed" in line]
    return {json.loads(line)["logger"].split(".")[1] for line in lines}
