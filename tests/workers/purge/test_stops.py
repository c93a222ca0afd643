"""A purge that is stopped says how far it got, and what stopped it."""

import os
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lifecycle.ledger.changes import update
from lifecycle.ledger.transaction import utc_now
from lifecycle.storage.interface import StorageError
from tests.compliance.office import Office
from tests.gateway.console.visitor import Visitor
from tests.workers.purge.lake import Crash, crash


class Run:
    """One table's purge, with the disk as the judge of every count."""

    def __init__(self, lake, files, batch_size):
        self.lake, lake.tap.batch_size = lake, batch_size
        table = lake.build("t", files)
        lake.add("t/data/orphan")
        self.deletion, self.before, self.hold = lake.dropped(table, "db.t"), lake.sizes(), None

    @property
    def gone(self):
        gone = self.before.keys() - self.lake.sizes().keys()
        return len(gone), sum(map(self.before.get, gone))

    def stop(self, causes, batch, share):
        """Runs the purge, and brings about the causes when that share of that batch is deleted."""
        lake, calls = self.lake, iter(range(1, 10**6))

        def delete(real, paths):
            if next(calls) != batch:
                return real(paths)
            done = round(len(paths) * share)
            real(paths[len(paths) - done :])
            for cause in causes:
                getattr(self, f"by_{cause}")()
            return real(paths)

        lake.tap.instead["delete"] = delete
        with suppress(Crash):
            lake.recover(self.deletion) if lake.job(self.deletion) else lake.attempt(self.deletion)
        lake.tap.instead.clear()
        if (job := lake.job(self.deletion)).state == "running":
            lake.ledger.write(update(job, lease_until=utc_now() - timedelta(seconds=1)))
            lake.sweep()

    def by_held(self):
        self.hold = self.lake.hold(self.deletion).ok()

    def by_minimum(self):
        self.lake.policy(minimum="1y").ok()

    def by_paused(self):
        self.lake.api("POST", "/pause", {}).ok()

    def by_crash(self):
        crash()

    def by_error(self):
        raise StorageError("Storage is down.")

    def lift(self):
        if self.hold:
            self.lake.release(self.hold)
        self.hold = None
        self.lake.api("DELETE", "/policies?name=p&confirmed=true")
        self.lake.api("POST", "/resume", {}).ok()
        self.lake.sweep()

    def assert_counts_are_true(self, why):
        lake, shown = self.lake, self.lake.show(self.deletion)
        [*_, entry] = lake.audited("purge.stopped") or [{}]
        for counts in (shown["progress"], shown["job"].get("progress"), entry):
            assert (counts["files_deleted"], counts["bytes_deleted"]) == self.gone
            assert counts["files_in_flight"] == 0
        assert shown["progress"]["stopped_by"] == entry["why"] == why

    def finish(self, **order):
        self.lift()
        self.lake.order_purge(self.deletion, **order).ok()
        assert self.lake.recover(self.deletion).state == "succeeded"
        return self.lake.checked(self.lake.receipt(self.deletion), self.before)


# A rule or a pause, a failure, or both.
CAUSES = st.tuples(
    st.sampled_from([None, "held", "minimum", "paused"]), st.sampled_from([None, "crash", "error"])
).filter(any)
STOPS = st.tuples(CAUSES, st.integers(1, 5), st.sampled_from([0, 0.5, 1]))


@settings(max_examples=20)
@given(st.integers(1, 9), st.integers(1, 4), st.lists(STOPS, min_size=1, max_size=3), st.booleans())
@example(6, 2, [(("held", None), 1, 0)], True)
@example(6, 2, [(("paused", None), 1, 0)], False)
@example(6, 4, [(("held", "crash"), 1, 0.5), ((None, "crash"), 2, 1)], True)
def test_every_count_equals_what_has_left_the_disk(files, batch_size, stops, keep_files):
    with tempfile.TemporaryDirectory() as folder, Office(Path(folder).resolve()) as lake:
        run = Run(lake, files, batch_size)
        for causes, batch, share in stops:
            run.stop(causes := list(filter(None, causes)), batch, share)
            if lake.deletion(run.deletion).state == "purged":
                lake.checked(lake.receipt(run.deletion), run.before)
                return
            run.assert_counts_are_true(causes[0])
            run.lift()
        run.finish(keep_files=keep_files)


@pytest.fixture
def lake(tmp_path):
    with Office(tmp_path.resolve()) as office:
        yield office


@pytest.fixture
def run(lake):
    return Run(lake, 6, 2)


def test_job_console_and_receipt_say_what_stopped_it(run):
    run.stop(["held"], 1, 0)
    told = "Stopped by a hold after erasing 2 files of 11."
    assert run.lake.show(run.deletion)["job"]["error"] == told
    page = Visitor(run.lake).get(f"/icebin/deletions/{run.deletion}/progress").text
    assert told in page and "2 of 11 files erased" in page
    receipt = run.finish(keep_files=True)
    assert (receipt["outcome"], receipt["files_deleted"]) == ("partial", 2)
    assert receipt["notes"] == [
        "The purge was stopped on its way by a hold and by an order to keep the files."
    ]


def test_a_hold_between_two_slices_is_accounted_for_by_the_sweep(run, monkeypatch):
    monkeypatch.setattr("workers.purge.stop_checks.PurgeControl.slice_is_over", lambda *_: True)
    run.lake.order_purge(run.deletion).ok()
    run.lake.run_slice()
    run.by_held()
    for _ in range(2):
        run.lake.sweep()
    run.assert_counts_are_true("held")
    assert len(run.lake.audited("purge.stopped")) == 1


def test_a_batch_that_cannot_be_counted_is_shown_as_unsure_until_it_can(run):
    def fail(*_):
        raise StorageError("Storage is down.")

    lake = run.lake
    lake.tap.before("delete", lambda: (run.by_held(), lake.tap.instead.update(find=fail)))
    lake.attempt(run.deletion)
    progress = lake.show(run.deletion)["progress"]
    assert (progress["files_deleted"], progress["files_in_flight"]) == (0, 2)
    lake.tap.instead.clear()
    lake.sweep()
    run.assert_counts_are_true("held")


def test_counts_on_s3_are_true_after_a_crash_under_a_hold(tmp_path, minio):
    with Office(tmp_path.resolve(), minio=minio) as lake:
        run = Run(lake, 6, 4)
        run.stop(["held", "crash"], 1, 0.5)
        run.assert_counts_are_true("held")
        assert run.finish(keep_files=True)["files_deleted"] == 2


def test_a_released_hold_is_not_shown_as_what_stops_the_purge(lake):
    def fail(*_):
        raise StorageError("Storage is down.")

    holds, lake.tap.batch_size = [], 2
    deletion = lake.dropped(lake.build("t", 6), "db.t")
    lake.tap.before("delete", lambda: holds.append(lake.hold(deletion).ok()))
    lake.attempt(deletion)
    lake.tap.instead["scan"] = fail
    lake.release(holds[0])
    lake.tick()
    shown = lake.show(deletion)
    assert "Storage is down" in shown["job"]["error"]
    assert shown["progress"]["stopped_by"] != "held"


def storage_is_down():
    raise StorageError("Storage is down.")


def test_an_override_that_is_withdrawn_counts_no_file_that_is_still_there(lake):
    deletion = lake.dropped(lake.build("t", properties={"gc.enabled": "false"}))
    lake.purge(deletion)
    before = lake.files()
    lake.tap.before("delete", storage_is_down)
    assert lake.attempt(deletion, override_gc=True).state == "pending"
    lake.order_purge(deletion).ok()
    assert lake.recover(deletion).state == "succeeded"
    assert lake.files() == before
    assert lake.receipt(deletion)["files_deleted"] == 0


def test_orphans_that_a_rule_saves_from_a_failed_batch_are_not_counted(lake):
    table = lake.build("t")
    first, second = lake.dropped(table, "records.a"), lake.dropped(table, "tmp.b")
    [orphan] = lake.add("t/data/orphan")
    os.utime(orphan, (1, 1))
    lake.purge(first)
    before = lake.files()
    lake.tap.before("delete", storage_is_down)
    assert lake.attempt(second).state == "pending"
    lake.policy(namespace="records", minimum="7y").ok()
    assert lake.recover(second).state == "succeeded"
    assert lake.files() == before
    assert lake.receipt(second)["files_deleted"] == 0
