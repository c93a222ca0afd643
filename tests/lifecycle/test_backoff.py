from datetime import timedelta

from lifecycle.backoff import backoff_delay

SECOND = timedelta(seconds=1)


def test_the_delay_doubles_up_to_the_longest():
    delays = [backoff_delay(failures, SECOND, 10 * SECOND) / SECOND for failures in (0, 1, 2, 4, 5, 10**9)]
    assert delays == [1, 1, 2, 8, 10, 10]


def test_even_the_first_delay_is_no_longer_than_the_longest():
    assert backoff_delay(1, 60 * SECOND, 10 * SECOND) == 10 * SECOND
