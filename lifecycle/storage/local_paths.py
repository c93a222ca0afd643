"""Symbolic links in local paths: resolving them, and opening directories without following them."""

import errno
import os
import stat
from collections import deque
from collections.abc import Sequence
from typing import Self

from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import canonical

# O_PATH needs only the right to pass through a directory, not to list it. macOS lacks it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
# More saves steps in very deep trees, and costs a descriptor each.
_KEPT_OPEN = 16


def is_missing_error(error: OSError | ValueError) -> bool:
    """Tell whether the error proves that nothing has the name.

    A `ValueError` does, since it means a NUL or a lone surrogate.
    """
    return isinstance(error, ValueError) or error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


def is_plain_path(path: str) -> bool:
    """Tell whether the path is absolute and has no `..`, `.` or empty segment."""
    if not path.startswith("/") or "//" in path:
        return False
    return "/." not in path or not ("/./" in path or "/../" in path or path.endswith(("/.", "/..")))


class DirectoryCursor:
    """Opens directories one name at a time, so that no link can redirect the way. For one thread.

    From one directory to the next, it reuses the part of the way that they share.
    """

    def __init__(self, *, follow_links: bool = False) -> None:
        self._flags = _PASS_THROUGH if follow_links else _PASS_THROUGH | os.O_NOFOLLOW
        self._follow_links = follow_links
        self._trail: deque[tuple[str, int]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._trail:
            os.close(self._trail.pop()[1])

    def enter(self, directory: str) -> int | None:
        """Open a directory. Returns a `dir_fd` that is good until the next call, or None if it is missing."""
        if not (directory.startswith("/") and directory.endswith("/")):
            raise StorageError(f"{directory!r} is not an absolute path that ends in a slash.")
        trail = self._trail
        while trail and not directory.startswith(trail[-1][0]):
            os.close(trail.pop()[1])
        if not trail:
            trail.append(("/", os.open("/", self._flags)))
        reached, descriptor = trail[-1]
        for name in directory[len(reached) :].split("/")[:-1]:
            try:
                descriptor = os.open(name or ".", self._flags, dir_fd=descriptor)
            except (OSError, ValueError) as error:
                if not self._follow_links and _is_link(name, descriptor):
                    raise StorageError(
                        f"{reached}{name} is a symbolic link, which is not followed."
                    ) from None
                if is_missing_error(error):
                    return None
                raise
            reached += name + "/"
            trail.append((reached, descriptor))
            if len(trail) > _KEPT_OPEN:
                os.close(trail.popleft()[1])
        return descriptor


def resolve(locations: Sequence[str]) -> list[str]:
    """Return each location in canonical form and, if it is local, with links in its directories resolved."""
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


def link_targets(paths: Sequence[str]) -> list[str]:
    """Follow each of the paths that is a link, and return every step of its chain."""
    found: dict[str, None] = {}
    for path in paths:
        while (target := _target(path)) is not None and target not in found:
            found[target] = None
            path = target
    return list(found)


def _is_link(name: str, dir_fd: int) -> bool:
    try:
        return stat.S_ISLNK(os.lstat(name, dir_fd=dir_fd).st_mode)
    except (OSError, ValueError):
        return False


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
        if (
            isinstance(error, ValueError)
            or error.errno in (errno.EINVAL, errno.ELOOP)
            or is_missing_error(error)
        ):
            return None
        raise StorageError(f"Cannot tell whether {path} is a link: {error.strerror}.") from error
    return resolve([os.path.join(os.path.dirname(path), target)])[0]
