"""A drop, a hold and a restore through the service, with no socket: the catalog is called in this process."""

import socket
from datetime import timedelta

import psycopg  # noqa: F401  # Its compiled parts must be loaded before the clock is frozen.
import pytest

from lifecycle.access.roles import ADMIN
from lifecycle.errors import Refused
from lifecycle.names import TableName
from lifecycle.service.drops import DropRequest, drop_object
from lifecycle.service.holds import place_hold, release_hold
from lifecycle.service.restores import RestoreRequest, restore
from tests.crashes.world import a_world

ORDERS = TableName(("sales",), "orders")


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("Something opened a connection."))
    with a_world(tmp_path) as world:
        world.process().register("sales.orders", world.write_table("orders"))
        yield world


@pytest.fixture
def runtime(world):
    return world.process().runtime


def live(runtime):
    return runtime.upstream.catalog("").find(ORDERS)


def drop(runtime):
    request = DropRequest(runtime.upstream.catalog(""), ORDERS, "client", purge_requested=True)
    return drop_object(runtime.ledger, lambda _: request)


def test_a_drop_frees_the_name_and_keeps_every_file(world, runtime):
    files, uuid = world.files(), live(runtime).uuid
    deletion = drop(runtime)
    assert (deletion.state, deletion.uuid, live(runtime), world.files()) == ("retained", uuid, None, files)


def test_a_restore_brings_back_the_same_table(world, runtime):
    before = live(runtime)
    done = restore(runtime, ADMIN, drop(runtime), RestoreRequest())
    assert (done.result, done.deletion.state) == ("restored", "restored")
    assert live(runtime).metadata_location == before.metadata_location


def test_a_hold_keeps_an_expired_table_until_it_is_released(world, runtime):
    files, deletion = world.files(), drop(runtime)
    placed = place_hold(runtime, ADMIN, "sales.orders", case="ACME-17", reason="Notice")
    world.beat(after=timedelta(days=30))
    assert files and (world.deletion(deletion.id).state, world.files()) == ("retained", files)

    release_hold(runtime, ADMIN, placed.hold.id, reason="Settled")
    world.beat()
    assert (world.deletion(deletion.id).state, world.files()) == ("purged", set())
    with pytest.raises(Refused, match="purged"):
        restore(runtime, ADMIN, world.deletion(deletion.id), RestoreRequest())
