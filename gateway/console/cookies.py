"""The console's cookies. No script can read one, and none is sent outside /icebin."""

import re
from dataclasses import dataclass, field
from itertools import count, takewhile
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

# A browser keeps 4,096 bytes of a cookie, and a JWT can be longer.
_PART = 3800
_HTTPS = re.compile(r'(^|proto="?)https', re.IGNORECASE)


@dataclass
class Cookies:
    request: Request
    public_url: str | None
    # None removes one.
    _changes: dict[str, str | None] = field(default_factory=dict, repr=False)

    def get(self, name: str) -> str:
        return "".join(self.request.cookies[part] for part in self._parts(name))

    def set(self, name: str, value: str) -> None:
        """An empty value removes it."""
        self._changes |= dict.fromkeys(self._parts(name))
        for number, start in enumerate(range(0, len(value), _PART)):
            self._changes[_part(name, number)] = value[start : start + _PART]

    def send_with(self, response: Response) -> None:
        for name, value in self._changes.items():
            # Lax, so that a link in a chat opens signed in. No GET changes anything.
            response.set_cookie(
                name,
                value or "",
                max_age=None if value else 0,
                path="/icebin",
                secure=self._over_https(),
                httponly=True,
                samesite="lax",
            )

    def _parts(self, name: str) -> list[str]:
        return list(takewhile(self.request.cookies.__contains__, (_part(name, n) for n in count())))

    def _over_https(self) -> bool:
        """A proxy's word is taken for it, since a false one only makes the cookies stricter."""
        headers, public = self.request.headers, urlsplit(self.public_url or "")
        told = [
            self.request.scope["scheme"],
            headers.get("x-forwarded-proto", ""),
            headers.get("forwarded", ""),
        ]
        at_public_url = public.scheme == "https" and public.netloc == headers.get("host")
        return at_public_url or any(map(_HTTPS.search, told))


def _part(name: str, number: int) -> str:
    return f"icebin_{name}_{number}" if number else f"icebin_{name}"
