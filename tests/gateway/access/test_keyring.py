import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.access.jwks import IssuerDown, SigningKey
from gateway.access.oidc import PAUSE_SECONDS, Keyring

KEEP = 600


class Source:
    """An issuer and a clock, as a keyring sees them."""

    def __init__(self):
        self.ids, self.now, self.fetches = ["a"], 0.0, 0
        self.answering = threading.Event()
        self.answering.set()
        self.ring = Keyring(self._fetch, KEEP, lambda: self.now)

    def knows(self, key_id):
        """Also waits for any renewal that this has begun."""
        found = self.ring.find(key_id)
        assert self.ring._latest.over.wait(10)
        return bool(found)

    def _fetch(self):
        self.fetches += 1
        assert self.answering.wait(10)
        if self.ids is None:
            raise IssuerDown("down")
        return [SigningKey(key_id, (), None) for key_id in self.ids]


@pytest.fixture
def source():
    source = Source()
    assert source.knows("a")
    return source


def test_unknown_keys_cause_one_fetch_in_each_pause(source):
    assert not any(source.knows(str(number)) for number in range(50))
    source.ids, source.now = ["a", "b"], PAUSE_SECONDS - 0.01
    assert (source.knows("b"), source.fetches) == (False, 2)
    source.now = PAUSE_SECONDS
    assert (source.knows("b"), source.fetches) == (True, 3)


def test_a_withdrawn_key_stops_when_its_time_is_up(source):
    source.ids, source.now = [], KEEP
    assert not source.knows("a")


def test_keys_are_renewed_early_and_nobody_waits_for_that(source):
    source.answering.clear()
    source.ids, source.now = ["b"], KEEP / 2
    assert source.ring.find("a")
    source.answering.set()
    assert (source.knows("b"), source.fetches) == (True, 2)


def test_known_keys_outlast_an_outage_only_until_their_time_is_up(source):
    source.ids, source.now = None, KEEP - 0.01
    assert source.knows("a")
    with pytest.raises(IssuerDown):
        source.knows("b")
    source.now = KEEP
    with pytest.raises(IssuerDown):
        source.knows("a")
    assert source.fetches == 2
    source.ids, source.now = ["a"], KEEP + PAUSE_SECONDS
    assert source.knows("a")


def test_callers_at_the_same_time_share_one_fetch():
    source = Source()
    source.answering.clear()
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(source.knows, "a" * 8)
        source.answering.set()
        assert (all(found), source.fetches) == (True, 1)
