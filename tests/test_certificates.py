"""No client of Icebin's says anything to a server whose certificate it has not verified."""

import ssl
from datetime import timedelta

import pytest
import trustme

from gateway.access.jwks import fetch_keys
from gateway.asgi import json_answer
from lifecycle.errors import BadInput, IcebinError, Unavailable
from lifecycle.settings.model import OidcSettings, Settings, StorageSettings, UpstreamSettings, Webhook
from lifecycle.storage.interface import StorageError
from lifecycle.storage.registry import Storage
from lifecycle.upstream.client import Upstream
from tests.support.redis import Redis
from tests.support.stack import serving
from workers import broker
from workers.webhooks.delivery import NotDelivered, Receiver

FAILURES = (IcebinError, NotDelivered, StorageError)
AUTHORITY = trustme.CA()
CERTIFICATES = {
    "right": lambda: AUTHORITY.issue_cert("127.0.0.1"),
    "other-host": lambda: AUTHORITY.issue_cert("other.example.com"),
    "other-authority": lambda: trustme.CA().issue_cert("127.0.0.1"),
}


@pytest.fixture
def ca_file(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def certificate(request, tmp_path):
    CERTIFICATES[request.param]().private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    return tmp_path / "server.pem"


@pytest.mark.parametrize(
    ("certificate", "query", "trusted"),
    [
        ("other-authority", "", False),
        ("other-authority", "?ssl_cert_reqs=", False),
        ("other-authority", "?ssl_cert_reqs=optional", False),
        ("other-authority", "?ssl_check_hostname=false", False),
        ("other-host", "", False),
        ("other-host", "?ssl_ca_certs={ca_file}", False),
        ("other-host", "?ssl_cert_reqs=required", False),
        ("right", "", True),
        ("right", "?ssl_ca_certs={ca_file}", True),
        ("other-host", "?ssl_check_hostname=false", True),
        ("other-authority", "?ssl_cert_reqs=none", True),
    ],
    indirect=["certificate"],
)
def test_redis_gets_the_password_only_if_it_is_trusted(
    tmp_path, monkeypatch, ca_file, certificate, query, trusted
):
    if "ca_file" not in query:
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    with Redis(certificate) as redis:
        url = f"rediss://default:sesame@127.0.0.1:{redis.tls_port}/0{query.format(ca_file=ca_file)}"
        settings = Settings(home=tmp_path, broker_url=url)
        redis.client.config_resetstat()
        with broker.create_app(settings) as app:
            broker.wake(app, "job")
        heard = {"cmdstat_auth", "cmdstat_hello"} & redis.client.info("commandstats").keys()
        assert (bool(heard), redis.client.llen("icebin")) == (trusted, trusted)
        if trusted:
            broker.require_reachable(settings)
        else:
            with pytest.raises(Unavailable, match=r"certificate verify failed.*ssl_ca_certs=FILE"):
                broker.require_reachable(settings)


@pytest.mark.parametrize("value", ["REQUIRED", "true", "require", "none&ssl_cert_reqs=yes"])
def test_a_misspelt_demand_for_a_certificate_is_refused(tmp_path, value):
    with pytest.raises(BadInput, match="ssl_cert_reqs must be"):
        broker.create_app(Settings(home=tmp_path, broker_url=f"rediss://127.0.0.1:1?ssl_cert_reqs={value}"))


def call_upstream(url, ca_file):
    Upstream(UpstreamSettings(url=url, token="sesame", ca_file=ca_file)).prefix_of(None)


def call_token_endpoint(url, ca_file):
    given = {"credential": "id:sesame", "oauth_url": f"{url}/token", "ca_file": ca_file}
    Upstream(UpstreamSettings(url=url, **given)).prefix_of(None)


def call_issuer(url, ca_file):
    fetch_keys(OidcSettings(issuer=url, audience="icebin", ca_file=ca_file))


def call_webhook(url, _ca_file):
    webhook = Webhook(name="siem", url=url, secret="whsec_" + "A" * 44)
    with Receiver(webhook, timedelta(minutes=1)) as receiver:
        receiver.send({"event-id": "1", "timestamp-ms": 0, "operation": {"operation-type": "drop-table"}})


def call_s3(url, _ca_file):
    access = {"endpoint": url, "region": "us-east-1", "access_key_id": "id", "secret_access_key": "sesame"}
    Storage(StorageSettings(roots=["s3://lake/tables"], s3=access)).read("s3://lake/tables/file", 100)


@pytest.mark.parametrize("call", [call_upstream, call_token_endpoint, call_issuer, call_webhook, call_s3])
@pytest.mark.parametrize(
    ("certificate", "trusted"),
    [("right", True), ("other-host", False), ("other-authority", False)],
    indirect=["certificate"],
)
def test_an_https_server_gets_a_request_only_if_it_is_trusted(
    monkeypatch, ca_file, certificate, trusted, call
):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(ca_file))
    # As SSL_CERT_FILE would, had it been set before aiohttp was imported.
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context(cafile=ca_file))
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    heard = []

    async def refuse(scope, _receive, send):
        heard.append(scope["path"])
        await json_answer(400, {}).send_to(send)

    with serving(refuse, ssl_certfile=certificate) as url, pytest.raises(FAILURES):
        call(url.replace("http:", "https:"), ca_file)
    assert bool(heard) == trusted
