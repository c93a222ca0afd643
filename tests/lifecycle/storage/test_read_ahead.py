import threading
from collections import Counter

import pytest

from lifecycle.storage.interface import MissingFile, StorageError, TooLarge
from lifecycle.storage.read_ahead import BUDGET_BYTES, read_ahead

MIB = 2**20
LIMIT = 256 * MIB


@pytest.fixture
def reads(bucket, monkeypatch):
    """The path and the size limit of each read that reaches the backend."""
    seen, real = [], bucket.backend.read
    monkeypatch.setattr(bucket.backend, "read", lambda *given: seen.append(given) or real(*given))
    return seen


def test_many_small_files_are_fetched_at_once_and_each_only_once(bucket, reads):
    paths = [bucket.put(f"t/{number}", content=b"%d" % number)[0] for number in range(60)]
    together = threading.Barrier(12, timeout=30)

    def wait_for_the_others(**_):
        if len(reads) <= together.parties:
            together.wait()

    bucket.events.register("before-call.s3.GetObject", wait_for_the_others)
    with read_ahead(bucket.storage, dict.fromkeys(paths)) as ahead:
        assert [ahead.read(path, LIMIT) for path in paths] == [b"%d" % number for number in range(60)]
    assert sorted(path for path, _ in reads) == sorted(paths)


def test_a_file_that_outgrows_its_share_is_read_whole_in_its_turn(bucket, reads):
    paths = bucket.put(*(f"t/{number:02}" for number in range(12)), content=b"x" * (MIB + 1))
    with read_ahead(bucket.storage, dict.fromkeys(paths)) as ahead:
        assert {len(ahead.read(path, LIMIT)) for path in paths} == {MIB + 1}
    # Only the first fetches knew nothing of the sizes.
    assert Counter(path for path, _ in reads) == dict.fromkeys(paths[:8], 2) | dict.fromkeys(paths[8:], 1)


def test_each_error_is_raised_for_its_own_file_and_the_callers_limit_holds(bucket, monkeypatch):
    fine, large, failing = bucket.put("fine", "large", "failing", content=b"12345")
    missing, real = bucket.root + "missing", bucket.backend.read

    def read(path, limit):
        if path == failing:
            raise StorageError("Injected.")
        return real(path, limit)

    monkeypatch.setattr(bucket.backend, "read", read)
    with read_ahead(bucket.storage, dict.fromkeys([missing, failing, large, fine])) as ahead:
        for path, error in [(missing, MissingFile), (failing, StorageError), (large, TooLarge)]:
            with pytest.raises(StorageError) as caught:
                ahead.read(path, 4)
            assert caught.type is error
        assert ahead.read(fine, 5) == b"12345"


def test_all_readers_share_one_budget_and_give_it_back(bucket, reads):
    paths = bucket.put(*(f"t/{number:02}" for number in range(16)))
    first, second = (dict.fromkeys(half, 6 * MIB) for half in (paths[:8], paths[8:]))
    for _ in range(2):
        reads.clear()
        with read_ahead(bucket.storage, first) as one, read_ahead(bucket.storage, second) as other:
            assert one.read(paths[0], LIMIT) == other.read(paths[8], LIMIT) == b"x"
        held = sum(limit for path, limit in reads if path not in (paths[0], paths[8]))
        assert BUDGET_BYTES - 12 * MIB < held <= BUDGET_BYTES


def test_files_known_to_be_large_are_not_fetched_early(bucket, reads):
    paths = bucket.put("a", "b", "c")
    with read_ahead(bucket.storage, dict.fromkeys(paths, 9 * MIB)) as ahead:
        ahead.read(paths[0], LIMIT)
    assert reads == [(paths[0], LIMIT)]
