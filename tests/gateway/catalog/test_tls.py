"""An upstream whose certificate comes from a private authority."""

import pytest
import trustme

from tests.support.stack import Stack, serving, table_path


@pytest.fixture
def private_upstream(stack, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    stack.create("sales.orders")
    with serving(stack.wire, ssl_certfile=tmp_path / "server.pem") as url:
        yield url.replace("http:", "https:")


def test_with_the_authoritys_certificate_loads_drops_and_restores_work(private_upstream, tmp_path):
    with Stack(
        tmp_path / "second", upstream={"url": private_upstream, "ca_file": tmp_path / "ca.pem"}
    ) as stack:
        stack.restore(stack.drop("sales.orders")).ok()
        assert stack.rows("sales.orders") == [0, 1, 2]


def test_without_it_the_upstream_is_not_trusted(private_upstream, tmp_path):
    with Stack(tmp_path / "second", upstream={"url": private_upstream}) as stack:
        for method in ("GET", "DELETE"):
            reply = stack.request(method, table_path("sales.orders"))
            assert (reply.status >= 502, "certificate verify failed" in reply.error["message"]) == (
                True,
                True,
            )
