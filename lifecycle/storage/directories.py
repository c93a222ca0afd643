"""Opening local directories one name at a time, so that no link can redirect the way."""

import errno
import os
import stat
from collections import deque
from typing import Self

from lifecycle.storage.interface import StorageError

# O_PATH needs only the right to pass through a directory, not to list it. macOS lacks it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
# More saves steps in very deep trees, and costs a descriptor each.
_KEPT_OPEN = 16


def is_absent(error: OSError | ValueError) -> bool:
    """Whether the error proves that nothing has the name. A ValueError means a NUL or a lone surrogate."""
    return isinstance(error, ValueError) or error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


def is_plain(path: str) -> bool:
    """Whether the path is absolute and has no `..`, `.` or empty segment."""
    if not path.startswith("/") or "//" in path:
        return False
    return "/." not in path or not ("/./" in path or "/../" in path or path.endswith(("/.", "/..")))


class DirectoryCursor:
    """Moves from directory to directory, reusing the part of the way that they share. For one thread."""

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
        """A `dir_fd` that is good until the next call, or None if there is no such directory."""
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
                if is_absent(error):
                    return None
                raise
            reached += name + "/"
            trail.append((reached, descriptor))
            if len(trail) > _KEPT_OPEN:
                os.close(trail.popleft()[1])
        return descriptor


def _is_link(name: str, dir_fd: int) -> bool:
    try:
        return stat.S_ISLNK(os.lstat(name, dir_fd=dir_fd).st_mode)
    except (OSError, ValueError):
        return False
