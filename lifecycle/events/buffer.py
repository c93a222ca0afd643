"""Files in which events wait for the store.

Each process appends to a segment of its own, and holds a lock on it. A segment that nobody has locked is
finished, whether its writer moved on or was killed, so replay after a crash is the ordinary flush.
A segment's suffix is its format. In `.v1`, each line is a CRC-32 in hex, a space, and that JSON record.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import orjson

from lifecycle.events.event import Json

_SUFFIX = ".v1"


class BufferFull(Exception):
    """A record was refused, since the buffer has reached `events.max_buffer_bytes`."""


def size_of(folder: Path) -> int:
    """Return the bytes in a buffer, counting segments of a format that only a newer Icebin can read."""
    size = 0
    for path in _list_files(folder):
        with suppress(OSError):
            size += path.stat().st_size
    return size


class Writer:
    """Appends one process's records to the segment that it has locked."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._lock = threading.Lock()
        self._file: int | None = None
        self._in_folder = size_of(folder)
        self.in_segment = 0

    def append(self, record: Json) -> None:
        """Append a record. From then on it outlives this process, though it may not be on disk yet."""
        text = orjson.dumps(record)
        # The first line break ends whatever a full disk cut short.
        line = b"\n%08x %s\n" % (zlib.crc32(text), text)
        with self._lock:
            if self._in_folder + len(line) > self._max_bytes:
                raise BufferFull("it is full (events.max_buffer_bytes)")
            if self._file is None:
                self._file = self._new_segment()
            self._in_folder += len(line)
            self.in_segment += len(line)
            if os.write(self._file, line) < len(line):
                raise OSError("the disk is full")

    def finish_segment(self, *, last: bool = False) -> None:
        """Unlock the current segment so that a flush may remove it, and start another unless `last`."""
        following = None
        if not last:
            with suppress(OSError):  # The next append tries again, and reports it.
                following = self._new_segment()
        with self._lock:
            finished, self._file, self.in_segment = self._file, following, 0
        if finished is not None:
            os.close(finished)

    def measure(self) -> None:
        """Measure the buffer again, to learn what was flushed and what other processes have added."""
        before = self.in_segment
        size = size_of(self._folder)
        with self._lock:
            self._in_folder = size + self.in_segment - before

    def sync(self) -> None:
        """Force the buffer to disk, for records that have to stay there a while."""
        for path in [*_list_files(self._folder), self._folder]:
            with suppress(OSError):
                file = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(file)
                finally:
                    os.close(file)

    def _new_segment(self) -> int:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = self._folder / f"{time.time_ns():020}-{os.urandom(4).hex()}"
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        try:
            # Locked before it has its name, or it could be taken for finished and be removed.
            fcntl.flock(file, fcntl.LOCK_EX)
            draft.rename(draft.with_suffix(_SUFFIX))
        except OSError:
            os.close(file)
            draft.unlink(missing_ok=True)
            raise
        return file


@dataclass
class Segment:
    """One file of the buffer, open for reading."""

    path: Path
    finished: bool
    _file: BinaryIO
    # Lines that were cut short or changed. In an unfinished segment, one may simply be on its way.
    damaged: int = 0

    def records(self) -> Iterator[Json]:
        """Yield the records whose checksums match, and count the others in `damaged`."""
        for line in self._file:
            checksum, _, text = line.rstrip(b"\n").partition(b" ")
            if text and checksum == b"%08x" % zlib.crc32(text):
                yield orjson.loads(text)
            elif checksum:
                self.damaged += 1


def segments(folder: Path) -> Iterator[Segment]:
    """Yield the buffer's segments, oldest first. Several processes may be reading the same ones."""
    for path in _list_files(folder):
        if path.suffix != _SUFFIX:
            continue
        try:
            file = path.open("rb")
        except FileNotFoundError:
            continue  # Somebody has just flushed it.
        with file:
            yield Segment(path, _is_unlocked(file), file)


def _is_unlocked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _list_files(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []  # If it cannot be used, an append says so.
