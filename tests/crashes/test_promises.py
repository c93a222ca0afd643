"""Clients, operators, workers, time and mishaps in any order, with the promises checked after each step.

THOROUGH=1 runs it for far longer, from a random seed. It then needs --timeout=0.
"""

import os
import sys
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import orjson
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import text

from lifecycle.ledger.transaction import utc_now
from lifecycle.names import TableName
from lifecycle.references import changes, scan_schedule
from lifecycle.references.index import TableAddress
from lifecycle.upstream import pacing
from tests.crashes.books import audited, receipts
from tests.crashes.edges import ChangeLogWithoutThread
from tests.crashes.mishaps import POSSIBLE, Effect, Life
from tests.crashes.model import NEVER, SECOND_CHANCE, Model, Table
from tests.crashes.world import LEASE, SECRET, Process
from tests.support.synthetic import put_local
from tests.workers.purge.indexed_lake import as_a_large_catalog

THOROUGH = bool(os.environ.get("THOROUGH"))
DAY = timedelta(days=1)

names = st.sampled_from(["sales.a", "sales.b", "hr.a", "hr.b"])
directories = st.sampled_from(["t", "t2", "t/nested", "u"])
picks = st.integers(0, 11)
early_steps = st.none() | st.integers(0, 15)
waits = st.sampled_from([timedelta(seconds=3), timedelta(minutes=1), LEASE, 4 * DAY, 8 * DAY])


def mishaps(**steps):
    """None, or the arguments of a life in which one of the first few steps of some kind goes wrong."""
    return st.one_of(
        st.none(),
        st.one_of(
            st.tuples(
                st.sampled_from(POSSIBLE[Effect[kind]]), st.integers(0, n - 1), st.just((Effect[kind],))
            )
            for kind, n in steps.items()
        ),
    )


at_a_rename = st.tuples(st.sampled_from(POSSIBLE[Effect.RENAME][::-1]), st.just(0), st.just((Effect.RENAME,)))
in_a_request = at_a_rename | mishaps(WRITE=2, LOOK=3)
in_a_register = mishaps(REGISTER=1, WRITE=2)
in_a_long_request = mishaps(WRITE=5, RENAME=2, CHANGE=3)
in_a_worker = mishaps(WRITE=16, LOOK=20, RENAME=1, CHANGE=1, DELETE=5)
races_for_kept_files = {
    "number": picks,
    "name": st.none() | names,
    "threat": st.sampled_from([None, "ordered", "begun", "twin"]),
    "mishap": in_a_register,
    "then": in_a_worker,
    "wait": st.sampled_from([timedelta(0), timedelta(minutes=1), timedelta(minutes=50)]),
}


class Promises(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        world.empty()
        self.world, self.model = world, Model(utc_now)
        world.catalog.observers[:] = [self.model.observe]
        self.outsider = f"{world.disk}/outside.parquet"
        put_local(self.outsider, b"outside the roots")
        self.delayed, self.purge_began, self.deleted = [], set(), set()
        # The size of each batch of deletes that a mishap has left unconfirmed.
        self.interrupted, self.sent_for_deletion = {}, 0
        self.exits, self.throttle_every = ExitStack(), None
        for patched in (
            (changes, "PATIENCE_SECONDS", 0),
            (pacing, "FIRST_PAUSE", timedelta(0)),
            # The lease of a dead worker's scan runs out only if the clock moves.
            (scan_schedule, "time", SimpleNamespace(sleep=lambda _: world.clock.tick(timedelta(minutes=1)))),
            (world.catalog, "page_size", None),
        ):
            self.exits.enter_context(mock.patch.object(*patched))
        self.start_gateway()

    def start_gateway(self):
        self.gateway = ChangeLogWithoutThread(self.world.ledger)
        self.gateway.start()
        self.exits.callback(self.gateway.kill)

    def live(self, mishap, act, *, in_worker=False, meanwhile=lambda step: None):
        def watch(step):
            meanwhile(step)
            if step.effect is Effect.DELETE:
                assert in_worker, "a request deletes nothing"
                self.model.check_delete(step.what)
                self.sent_for_deletion += len(step.what)

        life = Life(*mishap or (), watch=watch)
        files = self.world.files()
        with mock.patch.object(self.world.catalog, "throttle_every", in_worker and self.throttle_every):
            answer = self.world.attempt(life, act)
        self.deleted |= files - self.world.files()
        self.delayed += life.delayed
        for deletion in self.world.deletions() if in_worker and life.struck else ():
            if batch := deletion.progress.get("in_flight"):
                self.interrupted[deletion.id, batch["first"]] = batch["files"]
        return life, answer

    def pick(self, tables, number):
        return tables[number % len(tables)]

    def state_of(self, table):
        return self.world.deletion(table.drop.id).state

    # Clients.

    @initialize(
        places=st.lists(directories, min_size=3, max_size=3),
        twins=st.booleans(),
        purge=st.booleans(),
        large=st.booleans(),
        page_size=st.sampled_from([None, 2]),
        throttle_every=st.sampled_from([None, 7]),
    )
    def begin(self, places, twins, purge, large, page_size, throttle_every):
        if large:
            self.exits.enter_context(as_a_large_catalog())
        self.world.catalog.page_size, self.throttle_every = page_size, throttle_every
        self.create("sales.a", places[0], False)
        self.create("hr.a", places[1], False)
        self.register_twin("sales.b", 0) if twins else self.create("sales.b", places[2], False)
        self.create("hr.b", "v", False)
        self.drop(0, purge, None)
        if large:
            self.the_background_indexes(None)

    @rule(name=names, directory=directories, adds_a_file=st.booleans())
    def create(self, name, directory, adds_a_file):
        content = self.world.write_table(directory)
        if adds_a_file:
            content.commit([self.outsider], write_files=False)
        if not self._register(name, content):
            for path in content.files:
                os.remove(path)

    @precondition(lambda self: self._whole_contents())
    @rule(name=names, number=picks)
    def register_twin(self, name, number):
        self._register(name, self.pick(self._whole_contents(), number))

    def _whole_contents(self):
        return [t.content for t in self.model.tables if self.deleted.isdisjoint(self.model.needed_by(t))]

    def _register(self, name, content):
        _, done = self.live(None, lambda process: process.register(name, content) or True)
        if done:
            self.model.tables.append(Table(content, name))
        return done

    @precondition(lambda self: self.model.live())
    @rule(number=picks, name=names, mishap=mishaps(WRITE=2))
    def rename(self, number, name, mishap):
        table = self.pick(self.model.live(), number)
        self.live(mishap, lambda process: process.rename(table.name, name))

    @precondition(lambda self: self.model.live())
    @rule(number=picks, purge=st.booleans(), mishap=in_a_request)
    def drop(self, number, purge, mishap):
        table = self.pick(self.model.live(), number)
        life, answer = self._dropping(table, purge, mishap, lambda p: p.drop(table.name, purge=purge))
        assert answer or life.struck
        if answer:
            assert table.drop.id == answer
            table.drop.deadline_is_exact = not life.struck

    def _dropping(self, table, purge, mishap, act):
        earlier = {deletion.id for deletion in self.world.deletions()}
        self.model.intended[None] = (table, purge)
        outcome = self.live(mishap, act)
        for deletion in self.world.deletions():
            if deletion.id not in earlier:
                self.model.intended[deletion.id] = (table, purge)
        return outcome

    @rule(namespace=st.sampled_from(["sales", "hr"]), cascade=st.booleans(), mishap=in_a_long_request)
    def drop_namespace(self, namespace, cascade, mishap):
        def inside():
            return [table for table in self.model.live() if table.name.startswith(f"{namespace}.")]

        for table in inside() if cascade else ():
            self.drop(self.model.live().index(table), True, None)
        could = namespace in self.world.catalog.namespaces() and not inside()
        life, answer = self.live(mishap, lambda process: process.drop_namespace(namespace))
        assert life.struck or bool(answer) == could
        assert not answer or namespace not in self.world.catalog.namespaces()

    @rule(number=picks, source=picks, way=st.sampled_from(["gateway", "gateway", "killed", "bypass"]))
    def add_files(self, number, source, way):
        if self._import(number, self.pick(self.model.tables, source), through_gateway=way != "bypass"):
            if way == "killed":
                self.a_gateway_is_killed()
            if way == "bypass":  # Nothing is promised until a scan is due.
                self.world.clock.tick(self.world.settings.storage.rescan_every)

    @precondition(lambda self: self.model.dropped())
    @rule(
        number=picks,
        importer=picks,
        at=early_steps,
        killed=st.booleans(),
        then=in_a_worker,
    )
    def add_files_as_a_purge_sets_out(self, number, importer, at, killed, then):
        """At that step of the worker, or else at the last moment: as it records that the purge begins."""
        source, steps = self.pick(self.model.dropped(), number), iter(range(10**6))

        def meanwhile(step):
            is_now = next(steps) == at or (at is None and "purge.begun" in step.what)
            if is_now and self._import(importer, source) and killed:
                self.gateway.kill()

        self.order_purge(number, "early", None)
        self.live(then, Process.work, in_worker=True, meanwhile=meanwhile)
        if killed:
            self.a_gateway_is_killed()

    def _import(self, number, source, *, through_gateway=True):
        """Has a live table import a file of `source`, unless a purge has begun. Returns whether it did."""
        contents = [table.content for table in self.model.tables]
        importers = [t for t in self.model.live() if contents.count(t.content) == 1 and t is not source]
        files = sorted(source.files & set(source.content.data_files) & self.world.files())
        if not importers or not files or any(d.state == "purging" for d in self.world.deletions()):
            return False
        table = self.pick(importers, number)
        content, name = table.content, TableName.parse(table.name)
        content.commit(files[:1], write_files=False)
        # The catalog moves on to that version, as in a commit, which makes no reservation.
        body = {"name": name.name, "metadata-location": content.metadata_location, "overwrite": True}
        self.world.catalog.request("POST", f"/v1/namespaces/{name.namespace[0]}/register", orjson.dumps(body))
        if through_gateway:
            self.gateway.note([TableAddress("", name)])
        self.model.imports.setdefault(content, set()).add(files[0])
        return True

    # Operators.

    @precondition(lambda self: self.model.dropped())
    @rule(
        number=picks, name=st.none() | names, replace=st.booleans(), mishap=in_a_request | in_a_long_request
    )
    def restore(self, number, name, replace, mishap):
        table = self.pick(self.model.dropped(), number)
        drop, now = table.drop, utc_now()
        target = name or drop.name
        occupant = self.model.named(target)
        has_room = (replace or not occupant) and (
            target.split(".")[0] in (drop.name.split(".")[0], *self.world.catalog.namespaces())
        )
        has_twin = any(
            other.content is table.content and other is not occupant for other in self.model.live()
        )
        is_owed = now < drop.deadline and self.state_of(table) == "retained"
        life, answer = self._dropping(
            occupant, False, mishap, lambda p: p.restore(drop.id, name, "replace" if replace else "fail")
        )
        if answer:
            assert (table.name, table.drop, answer.inspection.damaged_files) == (target, None, 0)
            assert now < drop.deadline or not drop.deadline_is_exact
        elif is_owed and has_room and not has_twin:
            assert life.struck
        if table.drop and life.wrote("restore.begun") and self.state_of(table) == "restoring":
            drop.order, drop.deadline_is_exact = None, False
            drop.deadline = max(drop.deadline, now + SECOND_CHANCE)

    @precondition(lambda self: self.model.dropped())
    @rule(**races_for_kept_files)
    def restore_from_files(self, number, name, threat, mishap, then, wait):
        """A table leaves the bin with its files. Its restore then races a purge of them."""
        table = self.pick(self.model.dropped(), number)
        drop, number = table.drop, self.model.dropped().index(table)
        self.purge(number, "keep", None)
        if self.state_of(table) != "purged":
            return
        if threat == "twin" and table.content in self._whole_contents():
            self._drop_a_twin_and_order_its_purge(table)
        elif threat in ("ordered", "begun"):
            self.order_purge(number, "early", None)
        if threat in ("begun", "twin") and then:
            self.live(then, Process.work, in_worker=True)
        self.model.returning, waiting = table, len(self.delayed)
        _, answer = self.live(mishap, lambda process: process.restore(drop.id, name, from_files=True))
        assert not answer or self.model.named(name or drop.name).content is table.content
        self.beat(wait, None)
        # A register is looked for, and its files are reserved, for an hour.
        for arrive in self.delayed[waiting:]:
            self.delayed.remove(arrive)
            arrive()
        self.model.returning = None
        for _ in range(2 if mishap else 0):
            self.beat(LEASE, None)
        if self.world.deletion(drop.id).state == "restored":
            self.purge_began.discard(drop.id)
            if table.drop:  # A twin had been registered under the name that an earlier attempt wanted.
                self.model.tables.remove(table)
        else:
            assert table.drop is drop

    def _drop_a_twin_and_order_its_purge(self, table):
        if self._register("hr.twin", table.content):
            twin = self.model.named("hr.twin")
            self.drop(self.model.live().index(twin), False, None)
            self.purge(self.model.dropped().index(twin), "keep", None)
            self.order_purge(self.model.dropped().index(twin), "early", None)

    @precondition(lambda self: self.model.dropped())
    @rule(number=picks, days=st.sampled_from([1, 10]), mishap=mishaps(WRITE=1))
    def extend(self, number, days, mishap):
        drop = self.pick(self.model.dropped(), number).drop
        life, answer = self.live(mishap, lambda process: process.extend(drop.id, f"{days}d"))
        assert life.wrote("extended") >= bool(answer)
        if life.wrote("extended"):
            drop.order, drop.deadline = None, max(drop.deadline, utc_now()) + days * DAY

    @precondition(lambda self: self.model.dropped())
    @rule(number=picks, how=st.sampled_from(["early", "early", "keep", "if due"]), then=in_a_worker)
    def purge(self, number, how, then):
        self.order_purge(number, how, None)
        self.live(then, Process.work, in_worker=True)

    @precondition(lambda self: self.model.dropped())
    @rule(number=picks, how=st.sampled_from(["early", "keep", "if due"]), mishap=mishaps(WRITE=2))
    def order_purge(self, number, how, mishap):
        drop = self.pick(self.model.dropped(), number).drop
        order = {"early": how != "if due", "keep_files": how == "keep"}
        life, _ = self.live(mishap, lambda process: process.order_purge(drop.id, **order))
        if life.wrote("purge.ordered"):
            assert order["early"] or drop.is_due(utc_now())
            drop.order = "keep" if order["keep_files"] else "erase"

    @precondition(lambda self: self.model.live())
    @rule(
        number=picks,
        threat=st.sampled_from([None, "order", timedelta(0), timedelta(microseconds=1)]),
        remedy=st.sampled_from(["restore", "restore", "extend"]),
        name=st.none() | names,
        mishap=st.none() | at_a_rename,
        wait=waits,
    )
    def drop_and_regret(self, number, threat, remedy, name, mishap, wait):
        """The steps of a close race, which chance alone seldom lines up."""
        table = self.pick(self.model.live(), number)
        self.drop(number, True, None)
        number = self.model.dropped().index(table)
        if threat == "order":
            self.order_purge(number, "early", None)
        elif threat is not None:
            self.world.clock.move_to(table.drop.deadline - threat)
        if remedy == "restore":
            self.restore(number, name, False, mishap)
        else:
            self.extend(number, 1, None)
        self.beat(wait, None)

    @precondition(lambda self: self.model.live())
    @rule(number=picks, name=names, both=st.booleans(), mishap=in_a_request, then=in_a_worker)
    def purge_one_of_two_twins(self, number, name, both, mishap, then):
        table = self.pick(self.model.live(), number)
        self._register(name, table.content)
        for twin in [other for other in self.model.live() if both and other.content is table.content]:
            self.drop(self.model.live().index(twin), False, None if twin is table else mishap)
        if not table.drop:
            self.drop(self.model.live().index(table), False, None)
        self.purge(self.model.dropped().index(table), "early", then)

    @precondition(lambda self: self._open_drops())
    @rule(number=picks, other=picks, first=in_a_worker, wait=waits, then=in_a_worker)
    def hold_for_a_while(self, number, other, first, wait, then):
        """Often in the middle of its purge, and beside that of another table."""
        table = self.pick(self._open_drops(), number)
        if first:
            self.purge(self.model.dropped().index(table), "early", first)
            self.check()
        if table not in self._open_drops():
            return
        drop, left = table.drop, table.files & self.world.files()
        _, hold = self.live(None, lambda process: process.hold(drop.id))
        if self.state_of(table) == "retained":
            drop.purge_requested, drop.order = drop.purge_requested and drop.order != "keep", None
        self.purge(other, "early", then)
        self.beat(wait, None)
        assert not table.drop or left <= self.world.files(), "a held table has lost files"
        self.live(None, lambda process: process.release(hold))

    def _open_drops(self):
        return [table for table in self.model.dropped() if self.state_of(table) in ("retained", "purging")]

    @rule(pause=st.sampled_from([False, False, True]))
    def pause_or_resume(self, pause):
        self.live(None, Process.pause if pause else Process.resume)
        self.model.paused = pause

    # Time, workers and the network.

    @rule(wait=waits)
    def time_passes(self, wait):
        self.world.clock.tick(wait)

    @precondition(lambda self: self._deadlines_ahead())
    @rule(number=picks, early_by=st.sampled_from([timedelta(0), timedelta(microseconds=1)]))
    def a_deadline_comes(self, number, early_by):
        self.world.clock.move_to(self.pick(self._deadlines_ahead(), number) - early_by)

    def _deadlines_ahead(self):
        return [
            table.drop.deadline for table in self.model.dropped() if utc_now() < table.drop.deadline < NEVER
        ]

    @rule(wait=waits, mishap=in_a_worker)
    def beat(self, wait, mishap):
        self.world.clock.tick(wait)
        life, _ = self.live(mishap, Process.beat, in_worker=True)
        assert not self.model.paused or all(s.effect in (Effect.WRITE, Effect.LOOK) for s in life.begun)

    @rule(mishap=mishaps(LOOK=8))
    def the_background_indexes(self, mishap):
        self.live(mishap, Process.index, in_worker=True)

    @rule()
    def a_gateway_is_killed(self):
        self.gateway.kill()
        self.start_gateway()

    @precondition(lambda self: self.delayed)
    @rule(number=picks)
    def a_delayed_rename_arrives(self, number):
        self.delayed.pop(number % len(self.delayed))()

    @rule()
    def all_jobs_and_messages_are_lost(self):
        self.world.woken.clear()
        with self.world.ledger.engine.begin() as connection:
            connection.execute(text("DELETE FROM purge_job"))

    # The promises. Those about what may be sealed and deleted are checked by the model, as it happens.

    @invariant()
    def check(self):
        self.every_table_that_has_not_been_given_up_is_there_and_whole()
        self.a_purge_that_has_begun_has_won()
        self.the_audit_log_is_whole_true_and_free_of_secrets()

    def every_table_that_has_not_been_given_up_is_there_and_whole(self):
        entries = {table.name: table.content.metadata_location for table in self.model.tables if table.name}
        assert self.world.catalog.tables() == entries
        files = self.world.files()
        assert self.outsider in files
        for table in self.model.tables:
            can_come_back = not table.drop or self.state_of(table) not in ("purging", "purged")
            if can_come_back or not table.forfeited:
                assert self.model.needed_by(table) <= files, f"{table.name} has lost files"

    def a_purge_that_has_begun_has_won(self):
        states = {deletion.id: deletion.state for deletion in self.world.deletions()}
        purging = {key for key, state in states.items() if state in ("purging", "purged")}
        assert self.purge_began <= purging
        for table in self.model.dropped():
            assert states[table.drop.id] != "restored"
            assert table.drop.id not in purging - self.purge_began or table.drop.is_due(utc_now())
            if table.drop.id in purging:
                self.model.note_purge(table)
        self.purge_began = purging

    def the_audit_log_is_whole_true_and_free_of_secrets(self):
        entries, files = audited(self.world), self.world.files()
        for table in self.model.dropped():
            for receipt in receipts(entries, table.drop.id):
                assert table.name is None
                assert receipt["outcome"] != "erased" or files.isdisjoint(table.files)
                assert receipt["outcome"] == "erased" or receipt["kept"]
        assert SECRET not in repr([entries, [deletion.as_values() for deletion in self.world.deletions()]])

    def in_the_end_all_that_was_due_is_done_and_the_rest_comes_back(self):
        while self.delayed:
            self.a_delayed_rename_arrives(0)
        self.pause_or_resume(False)
        self.throttle_every = None
        for _ in range(3):
            self.beat(LEASE, None)
        # A restore's rename that lands after its purge began blocks that purge until a person looks.
        overtaken = [d for d in self.world.deletions() if d.state == "purging" and d.phase is None]
        assert all(d.restore_target and d.id not in str(self.world.catalog.tables()) for d in overtaken)
        assert overtaken or not self.world.unfinished()
        for table in self.model.dropped():
            drop = table.drop
            if drop.order or (drop.deadline_is_exact and drop.is_due(utc_now())):
                assert self.state_of(table) == "purged"
            elif not drop.is_due(utc_now()):
                assert self.state_of(table) == "retained"
        counted = sum(receipt["files_deleted"] for receipt in receipts(audited(self.world)))
        # Storage does not say who deleted what, so twins that are purged together may both count a file.
        unsure = sum(self.interrupted.values())
        assert len(self.deleted) - unsure <= counted <= self.sent_for_deletion + unsure
        for number, table in enumerate(self.model.dropped()):
            if table.name:
                self.restore(self.model.dropped().index(table), f"{table.drop.name}{number}", False, None)
        self.check()

    def teardown(self):
        with self.exits:
            if sys.exc_info()[0] is None:
                self.in_the_end_all_that_was_due_is_done_and_the_rest_comes_back()


def test_the_promises_hold_whatever_happens_in_whatever_order(world):
    run_state_machine_as_test(
        lambda: Promises(world),
        settings=settings(
            max_examples=150 if THOROUGH else 20,
            stateful_step_count=40 if THOROUGH else 25,
            derandomize=not THOROUGH,
            suppress_health_check=list(HealthCheck),
            # Ids are random and decide the order of some steps, so shrinking would often lose its way.
            phases=[Phase.generate],
        ),
    )


def test_they_hold_when_a_restore_from_files_races_a_purge(world):
    """That rule is one of many, and a short run of the whole machine seldom gets far with it."""
    endings = set()

    @settings(
        max_examples=300 if THOROUGH else 15,
        derandomize=not THOROUGH,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(
        st.lists(directories, min_size=3, max_size=3),
        st.booleans(),
        st.fixed_dictionaries(races_for_kept_files),
    )
    def race(places, large, arguments):
        machine = Promises(world)
        try:
            machine.begin(places, False, False, large, None, None)
            [table] = machine.model.dropped()
            deletion_id = table.drop.id
            machine.restore_from_files(**arguments)
            machine.check()
        finally:
            machine.teardown()
        endings.add(world.deletion(deletion_id).state)

    race()
    assert endings == {"restored", "purged"}
