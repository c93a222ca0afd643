"""An upstream whose listings and reads go wrong in the ways that real ones do."""

import json
from dataclasses import replace
from urllib.parse import parse_qs

from gateway.asgi import json_answer
from tests.support.vendors import Vendor, error


def split_page_token(query):
    """Returns a query without its page token, and that token as an offset. It is None if there is none."""
    [token] = parse_qs(query, keep_blank_values=True).get("pageToken", [None])
    if token is None or not (token or "0").isdigit():
        return query, None
    return "&".join(part for part in query.split("&") if not part.startswith("pageToken=")), int(token or 0)


def offset_page(whole_listing, offset, size):
    """Returns one page of a listing, with the offset of the next as its token."""
    listing = json.loads(whole_listing)
    member = "identifiers" if "identifiers" in listing else "namespaces"
    items, end = listing[member], offset + size
    return {member: items[offset:end], "next-page-token": str(end) if end < len(items) else None}


class Imperfect(Vendor):
    """It pages by offsets. Setting its attributes makes it worse."""

    def __init__(self, catalog):
        super().__init__(catalog)
        self.page_size = 1000
        # "tables" or "namespaces": those listings answer 200 and nothing.
        self.blind_to = None
        # Every so many reads get a 429, but none twice in a row. Each is recorded.
        self.throttle_every, self.throttled, self._reads = 0, [], 0

    async def answer(self, call):
        if call.method != "GET":
            return await super().answer(call)
        self._reads += 1
        is_due = self.throttle_every and self._reads % self.throttle_every == 0
        if is_due and (call.path, call.query) not in self.throttled[-20:]:
            self.throttled.append((call.path, call.query))
            refusal = error(429, "TooManyRequestsException")
            return replace(refusal, headers=[*refusal.headers, (b"retry-after", b"0")])
        query, offset = split_page_token(call.query)
        answer = await super().answer(replace(call, query=query))
        if offset is None or answer.status != 200:
            return answer
        if call.path.rpartition("/")[2] == self.blind_to:
            return json_answer(200, {"identifiers": [], "namespaces": []})
        return json_answer(200, offset_page(answer.body, offset, self.page_size))
