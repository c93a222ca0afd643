"""Ties the life of a forked process to its parent's, however the parent ends."""

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.5
# Looked up now: after a fork, another thread may have left the loader locked.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent(parent: int) -> None:
    """Make this newly forked process end as soon as `parent` has ended, or at once if it already has.

    On Linux the kernel kills it, even if it hangs or is stopped. Elsewhere a thread watches the parent.
    """
    if _prctl is None or _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        threading.Thread(target=_watch, args=(parent,), name="parent-watch", daemon=True).start()
    # The kernel sends nothing for a parent that died before it was asked.
    if os.getppid() != parent:
        os._exit(1)


def kill_forks_on_exit() -> None:
    """Apply `die_with_parent` to each process that a library forks from this one."""
    parent = os.getpid()

    def note_parent() -> None:
        nonlocal parent
        parent = os.getpid()

    os.register_at_fork(before=note_parent, after_in_child=lambda: die_with_parent(parent))


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
