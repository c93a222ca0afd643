from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from cli.options import parse_time
from cli.output.formatting import format_size
from lifecycle.names import dotted
from lifecycle.text.formatting import format_relative

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "just now"),
        (-1, "1 second ago"),
        (119, "in 119 seconds"),
        (-200, "3 minutes ago"),
        (2 * 86_400 - 1, "in 47 hours"),
        (7 * 86_400 - 1, "in 6 days"),
        (2557 * 86_400, "in 7 years"),
    ],
)
def test_times_are_in_words_and_rounded_down(seconds, words):
    with freeze_time(NOW):
        assert format_relative((NOW + timedelta(seconds=seconds)).isoformat()) == words


@pytest.mark.parametrize(
    ("count", "words"),
    [
        (None, "-"),
        (999, "999 B"),
        (1000, "1.0 kB"),
        (999_999, "1.0 MB"),
        (1_234_567_890, "1.2 GB"),
        (2**63, "9.2 EB"),
    ],
)
def test_sizes_are_in_decimal_units(count, words):
    assert format_size(count) == words


@pytest.mark.parametrize(
    "typed", ["2h", "2026-03-01T10:00", "2026-03-01 10:00:00Z", "2026-03-01T11:00+01:00"]
)
def test_a_time_is_a_duration_ago_or_a_timestamp_that_defaults_to_utc(typed):
    with freeze_time(NOW):
        assert parse_time(typed) == "2026-03-01T10:00:00+00:00"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[bold]x[/]", "[bold]x[/]"),
        ("a\x1b[2Jb\x9bc", r"a\x1b[2Jb\x9bc"),
        ("two\r\nlines", r"two\r\nlines"),
        ("abc\u202edef", r"abc\u202edef"),
        ("a.b `c`", "`a.b ``c```"),
        ("注文 100% ?#&", "注文 100% ?#&"),
    ],
)
def test_a_hostile_name_stays_text_in_every_command(icebin, dropped, ns, name, shown):
    dropped(name)
    ref = dotted([ns, name])
    assert icebin("show", ref, "-o", "json").json["name"] == name
    assert len(icebin("list", ns).out.splitlines()) == 2
    for command in (
        ["list", ns],
        ["show", ref],
        ["purge", ref],
        ["restore", ref],
        ["drop", ref],
        ["extend", ref, "--by", "1d"],
        ["purge", ref, "--early", "--yes"],
        ["receipt", ref],
        ["jobs"],
    ):
        ran = icebin(*command)
        assert f"{ns}.{shown}" in ran.out + ran.err
        assert (ran.out + ran.err).replace("\n", "").isprintable()


def test_a_suggested_command_quotes_the_name_in_it(icebin, catalog, dropped, ns):
    catalog.register_table((ns, "twin; date"), dropped().metadata_location)
    ran = icebin("restore", f"{ns}.orders")
    assert (ran.status, f"icebin drop '{ns}.twin; date'" in ran.err) == (11, True)


def test_a_hostile_case_and_reason_stay_text(icebin, dropped, ns):
    dropped()
    hostile = "<script>[bold]'\"\n\x1b[2J"
    hold = icebin("hold", "add", ns, "--case", hostile, "--reason", hostile, "-o", "json").json
    commands = [["hold", "list"], ["show", f"{ns}.orders"], ["policy", "explain", f"{ns}.orders"], ["events"]]
    commands += [
        ["purge", f"{ns}.orders", "--early", "--yes"],
        ["hold", "release", hold["id"], "--reason", hostile],
    ]
    for command in commands:
        ran = icebin(*command)
        assert r"<script>[bold]'" + r'"\n\x1b[2J' in ran.out + ran.err and "\x1b" not in ran.out + ran.err, (
            command
        )
