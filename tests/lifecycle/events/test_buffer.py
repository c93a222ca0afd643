import os

import pytest

from lifecycle.events import buffer
from lifecycle.events.buffer import BufferFull, Writer
from lifecycle.events.feed import record_of
from lifecycle.events.pages import Selection
from tests.support.events import made_up, told


@pytest.fixture
def feed(open_runtime):
    return open_runtime().feed


def written(feed, *names, limit=1 << 20):
    writer = Writer(feed.folder, limit)
    for name in names:
        writer.append(record_of("", [made_up(name)]))
    return writer


def names_in(feed):
    return [line.split()[1] for line in told(feed.read(Selection(), None, 100).events.values())]


def test_a_segment_that_is_still_written_is_read_but_not_removed(feed):
    writer = written(feed, "n.a")
    assert names_in(feed) == ["n.a"]
    writer.append(record_of("", [made_up("n.b")]))
    writer.finish_segment(last=True)
    assert names_in(feed) == ["n.a", "n.b"]
    assert list(feed.folder.iterdir()) == []


def test_a_segment_that_is_replayed_twice_gives_each_event_once(feed):
    written(feed, "n.a", "n.b").finish_segment(last=True)
    [segment] = feed.folder.iterdir()
    content = segment.read_bytes()
    assert names_in(feed) == ["n.a", "n.b"]
    segment.write_bytes(content)
    assert names_in(feed) == ["n.a", "n.b"]


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda content: content[:-20], ["n.a", "n.b"]),
        (lambda content: content + b"\0" * 500, ["n.a", "n.b", "n.c"]),
        (lambda content: content.replace(b'"b"', b'"x"'), ["n.a", "n.c"]),
    ],
    ids=["torn", "padded", "changed"],
)
def test_a_damaged_record_is_counted_and_costs_no_other(feed, damage, left):
    written(feed, "n.a", "n.b", "n.c").finish_segment(last=True)
    [segment] = feed.folder.iterdir()
    segment.write_bytes(damage(segment.read_bytes()))
    assert names_in(feed) == left
    assert feed.store.head().damaged_records == 1


def test_a_record_that_a_full_disk_cut_short_does_not_spoil_the_next(feed, monkeypatch):
    writer, write = written(feed, "n.a"), os.write
    with monkeypatch.context() as full, pytest.raises(OSError, match="disk is full"):
        full.setattr(buffer.os, "write", lambda file, line: write(file, line[:50]))
        writer.append(record_of("", [made_up("n.cut")]))
    writer.append(record_of("", [made_up("n.b")]))
    writer.finish_segment(last=True)
    assert names_in(feed) == ["n.a", "n.b"]


def test_a_full_buffer_refuses_until_it_is_flushed_whichever_process_filled_it(feed):
    written(feed, "n.a", "n.b").finish_segment(last=True)
    writer = written(feed, limit=buffer.size_of(feed.folder) + 10)
    with pytest.raises(BufferFull):
        writer.append(record_of("", [made_up("n.lost")]))
    feed.flush()
    writer.measure()
    writer.append(record_of("", [made_up("n.c")]))
    writer.finish_segment(last=True)
    assert names_in(feed) == ["n.a", "n.b", "n.c"]


def test_a_segment_of_a_newer_format_is_left_alone(feed):
    feed.folder.mkdir()
    (newer := feed.folder / "0-0.v2").write_text("unknown")
    assert names_in(feed) == []
    assert newer.read_text() == "unknown"
