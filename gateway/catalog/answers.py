"""Reads and filters the upstream's answers, however large, without stalling other requests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gateway.asgi import Answer
from gateway.catalog import large_json, outlines
from gateway.catalog.parked_filter import filtered_page
from lifecycle.errors import BadInput, Unavailable
from lifecycle.service.reservations import OpenReservations
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, json_object, malformed_answer


@dataclass(frozen=True)
class OutliningCatalog(Catalog):
    """A catalog that gives a large table as its outline, which is too little for a purge or a survey."""

    # The snapshots whose traces a long history must keep.
    snapshots: tuple[dict[str, Any], ...] = ()

    @classmethod
    def of(cls, catalog: Catalog, *snapshots: dict[str, Any]) -> "OutliningCatalog":
        """Wrap a catalog, so that a large table keeps only the history that bears on these snapshots."""
        return cls(catalog.upstream, catalog.prefix, catalog.credentials, snapshots)

    def fetch(self, path: str) -> dict[str, Any]:
        return _document_in(self._call("GET", path), self.snapshots)


def parse_entry(content: bytes) -> Entry:
    """Read the table or view in an answer. It blocks while a large one is reduced to its outline."""
    return Entry.from_answer(_document_in(content, ()))


def transform_answer(function: Callable[..., bytes], content: bytes, *arguments: Any) -> bytes:
    """Apply a function as `large_json` does, to an answer. Its failure never says that nothing happened."""
    try:
        return large_json.apply(function, content, *arguments)
    except BadInput as error:
        raise malformed_answer(f"what the protocol asks for ({error})") from None
    except Unavailable as error:
        raise UpstreamDown(f"The upstream's answer could not be read. {error}", sent=True) from error


def settle_reservations(reserved: OpenReservations, answer: Answer) -> None:
    """Confirm or withdraw a request's reservations. After a 5xx they stay open, since it may yet land."""
    if not reserved.arrivals:
        return
    if answer.ok:
        reserved.confirm(_arrived_entry(answer) if len(reserved.arrivals) == 1 else Entry())
    elif answer.status < 500 and answer.status != 408:
        reserved.withdraw()


def without_parked(answer: Answer, field: str) -> Answer:
    """Take parked names out of a page of a listing.

    The page token passes unchanged, since clients go on past an empty page.
    """
    if answer.status != 200:
        return answer
    return replace(answer, body=transform_answer(filtered_page, answer.body, field) or answer.body)


def _document_in(content: bytes, snapshots: tuple[dict[str, Any], ...]) -> dict[str, Any]:
    if large_json.is_small(content):
        return json_object(content)
    return json_object(transform_answer(outlines.outline_table, content, snapshots) or content)


def _arrived_entry(answer: Answer) -> Entry:
    try:
        return parse_entry(answer.body)
    except UpstreamDown as failure:
        # Only the answer says where the table writes, so its reservation must not be settled without it.
        if isinstance(failure.__cause__, Unavailable):
            raise
        return Entry()  # A rename or a transaction answers with no table.
