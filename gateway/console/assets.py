"""The stylesheet, the script and the pictures."""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

_TYPES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
    "arrow.svg": "image/svg+xml",
}
_CONTENTS = {name: (Path(__file__).with_name("static") / name).read_bytes() for name in _TYPES}
# In each one's address, so that a browser can keep them until they change.
EDITION = hashlib.sha256(b"".join(_CONTENTS.values())).hexdigest()[:12]


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _CONTENTS:
        return Response(status_code=404)
    # During an upgrade, a page of one replica can lead to the files of another.
    keeping = "max-age=31536000, immutable" if request.query_params.get("v") == EDITION else "no-store"
    return Response(_CONTENTS[name], media_type=_TYPES[name], headers={"cache-control": keeping})
