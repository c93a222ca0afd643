"""Pages of a listing. A token holds the last name seen, so a drop between two pages skips nothing."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from gateway.embedded.errors import BadRequest

DEFAULT_PAGE_SIZE = 1000


@dataclass(frozen=True)
class Page:
    after: str = ""
    size: int | None = None

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        """No `pageToken` asks for everything, whatever the size. An empty one asks for the first page."""
        size = query.get("pageSize", str(DEFAULT_PAGE_SIZE))
        if not re.fullmatch(r"[1-9][0-9]{0,17}", size):
            raise BadRequest("pageSize must be a positive whole number.")
        if "pageToken" not in query:
            return cls()
        try:
            return cls(b64decode(query["pageToken"], b"-_", validate=True).decode(), int(size))
        except ValueError:
            raise BadRequest("This catalog did not issue that pageToken.") from None

    @property
    def rows_to_fetch(self) -> int:
        """An SQL limit. One row more than the page holds shows whether another page follows."""
        return -1 if self.size is None else self.size + 1

    def cut(self, fetched: list[str]) -> tuple[list[str], str | None]:
        """The names on this page, and the token for the next."""
        if self.size is None or len(fetched) <= self.size:
            return fetched, None
        return fetched[: self.size], urlsafe_b64encode(fetched[self.size - 1].encode()).decode()
