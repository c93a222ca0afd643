"""Runs Icebin as on an overloaded machine: a pool process gets no turn until its parent is dead.

The first argument says which of the worker's forks is held. The file `held` appears once it is, and the file
`idle` once another pool process waits for work, and so holds the lock of the pool's queue.
"""

import os
import sys
import time
from pathlib import Path

from billiard.connection import Connection

from cli.main import main

held, supervisor, forks, parent = int(sys.argv.pop(1)), os.getpid(), 0, None
real_waitpid, real_recv_bytes = os.waitpid, Connection.recv_bytes


def before_fork():
    global parent, forks
    parent = os.getpid()
    forks += parent != supervisor


def in_child():
    if forks == held:
        Path("held").touch()
        while os.getppid() == parent:
            time.sleep(0.01)


def recv_bytes(connection):
    if os.getpid() != parent:
        Path("idle").touch()
    return real_recv_bytes(connection)


def waitpid(pid, options):
    """Gives the pool the time to replace a process that the stopping worker has just killed."""
    while forks and not options and not Path("held").exists():
        time.sleep(0.01)
    return real_waitpid(pid, options)


os.register_at_fork(before=before_fork, after_in_child=in_child)
os.waitpid, Connection.recv_bytes = waitpid, recv_bytes
main()
