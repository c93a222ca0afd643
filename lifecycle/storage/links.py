"""Where a local path really leads."""

import errno
import os
from collections.abc import Sequence

from lifecycle.storage.directories import is_absent
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import canonical


def resolve(locations: Sequence[str]) -> list[str]:
    """Each location in canonical form and, if it is local, with its directory part made real."""
    known: dict[str, str] = {}
    resolved = []
    for location in locations:
        head, slash, name = location.rpartition("/")
        if not slash:
            resolved.append(location)
            continue
        directory = known.get(head) or _resolve_directory(head, known)
        if name in (".", "..") and directory.startswith("/"):
            resolved.append(_real(directory + name))
        else:
            resolved.append(directory + name)
    return resolved


def targets(paths: Sequence[str]) -> list[str]:
    """Every step of the chain that begins at each of the paths that is a link."""
    found: dict[str, None] = {}
    for path in paths:
        while (target := _target(path)) is not None and target not in found:
            found[target] = None
            path = target
    return list(found)


def _resolve_directory(head: str, known: dict[str, str]) -> str:
    directory = canonical(head + "/")
    if directory.startswith("/"):
        # Partitions share their parent, so each further one costs one system call.
        above, _, name = head.rpartition("/")
        if name and name not in (".", "..") and directory != "/":
            if above not in known:
                known[above] = _real(canonical(above + "/")).rstrip("/") + "/"
            directory = known[above] + name
            if os.path.islink(directory):
                directory = _real(directory)
        else:
            directory = _real(directory)
        directory = directory.rstrip("/") + "/"
    known[head] = directory
    return directory


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (ValueError, RecursionError):
        # No file can be reached by such a path, but its `..` must not make it look like one in a root.
        return os.path.normpath("/" + path.lstrip("/"))


def _target(path: str) -> str | None:
    try:
        target = os.readlink(path)
    except (OSError, ValueError) as error:
        if isinstance(error, ValueError) or error.errno in (errno.EINVAL, errno.ELOOP) or is_absent(error):
            return None
        raise StorageError(f"Cannot tell whether {path} is a link: {error.strerror}.") from error
    return resolve([os.path.join(os.path.dirname(path), target)])[0]
