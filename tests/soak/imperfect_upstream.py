"""What the soak's workers take for the catalog: it throttles some reads, and its page tokens are offsets."""

import asyncio
from contextlib import contextmanager

import urllib3

from gateway.asgi import JSON_HEADERS, Answer
from tests.support.cluster import NoAnswer
from tests.support.imperfect import Imperfect
from tests.support.stack import serving
from tests.support.vendors import Vendor, error


class _Forwarder(Vendor):
    def __init__(self, url):
        self._url, self._http = url, urllib3.PoolManager(retries=False, maxsize=64, timeout=30)

    async def answer(self, call):
        url, headers = f"{self._url}/v1/{call.path}?{call.query}", {"content-type": "application/json"}
        try:
            reply = await asyncio.to_thread(
                self._http.request, call.method, url, body=call.body or None, headers=headers
            )
        except NoAnswer:
            return error(502, "BadGateway")
        return Answer(reply.status, list(JSON_HEADERS) if reply.data else [], reply.data)


@contextmanager
def imperfect_upstream(url):
    """Serves it in front of the catalog at that address, and gives its own."""
    upstream = Imperfect(_Forwarder(url))
    upstream.page_size, upstream.throttle_every = 25, 50
    with serving(upstream) as own:
        yield own
