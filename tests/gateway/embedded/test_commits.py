from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.embedded import tables
from lifecycle.storage.interface import StorageError
from tests.gateway.embedded.harness import (
    SCHEMA,
    add_snapshot,
    failure,
    on_disk,
    set_properties,
    set_ref,
    table_path,
)

CONFLICT = (409, "CommitFailedException")
NO_MAIN_YET = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}


def files_of(created):
    return set(on_disk(created["metadata-location"]).parent.iterdir())


def change(ns, name, *requirements):
    identifier = {"namespace": [ns], "name": name}
    return {
        "identifier": identifier,
        "requirements": requirements,
        "updates": [set_properties(changed="yes")],
    }


def transact(api, *changes):
    return api("POST", "transactions/commit", {"table-changes": changes})


def test_a_commit_that_loses_the_race_is_applied_to_the_winner(api, ns):
    created = api.create(ns)
    api.files.after_write.append(lambda: api.commit(ns, set_properties(winner="1")))

    metadata = api.commit(ns, set_properties(loser="1"))

    assert metadata["properties"] == {"winner": "1", "loser": "1"}
    logged = [entry["metadata-file"] for entry in metadata["metadata-log"]]
    assert files_of(created) == set(map(on_disk, [*logged, api.load(ns)["metadata-location"]]))


def test_a_loser_whose_requirement_no_longer_holds_fails_and_leaves_no_file(api, ns):
    created = api.create(ns)
    api.files.after_write.append(lambda: api.commit(ns, add_snapshot(1), set_ref(1)))

    response = api.try_commit(ns, add_snapshot(2), set_ref(2), requirements=[NO_MAIN_YET])

    assert failure(response) == CONFLICT
    assert api.load(ns)["metadata"]["current-snapshot-id"] == 1
    assert len(files_of(created)) == 2


def test_a_commit_gives_up_when_its_attempts_are_used(api, ns, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ATTEMPTS", 1)
    api.create(ns)
    api.files.after_write.append(lambda: api.commit(ns, set_properties(winner="1")))
    assert failure(api.try_commit(ns, set_properties(loser="1"))) == CONFLICT


def test_a_commit_does_not_bring_back_a_table_dropped_under_it(api, ns):
    created = api.create(ns)
    api.files.after_write.append(lambda: api.ok("DELETE", table_path(ns)))

    assert failure(api.try_commit(ns, set_properties(a="1"))) == (404, "NoSuchTableException")
    assert files_of(created) == {on_disk(created["metadata-location"])}


@pytest.mark.parametrize("rival", ["create", "drop the namespace"])
def test_a_create_that_loses_a_race_removes_its_file(api, ns, folder, rival):
    rivals = {
        "create": lambda: api.create(ns),
        "drop the namespace": lambda: api("DELETE", f"namespaces/{ns}"),
    }
    api.files.after_write.append(rivals[rival])

    response = api(
        "POST", f"namespaces/{ns}/tables", {"name": "t", "schema": SCHEMA, "location": str(folder)}
    )

    assert failure(response)[1] == (
        "AlreadyExistsException" if rival == "create" else "NoSuchNamespaceException"
    )
    assert list((folder / "metadata").iterdir()) == []


def test_concurrent_commits_all_land_and_leave_one_file_each(api, ns):
    created = api.create(ns)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: api.commit(ns, set_properties(**{f"k{i}": "v"})), range(24)))

    assert len(api.load(ns)["metadata"]["properties"]) == 24
    assert len(files_of(created)) == 25


def test_a_commit_that_changes_nothing_writes_nothing(api, ns):
    created = api.create(ns, properties={"a": "1"})
    api.commit(ns, set_properties(a="1"), {"action": "remove-properties", "removals": ["absent"]})
    assert api.load(ns) == created


def test_the_metadata_log_is_trimmed_but_no_old_file_is_deleted(api, ns):
    limits = {
        "write.metadata.previous-versions-max": "2",
        "write.metadata.delete-after-commit.enabled": "true",
    }
    created = api.create(ns, properties=limits)
    api.register(ns, "twin", created["metadata-location"])
    for number in range(4):
        metadata = api.commit(ns, set_properties(number=str(number)))

    assert [on_disk(entry["metadata-file"]) for entry in metadata["metadata-log"]] == sorted(
        files_of(created)
    )[2:4]
    assert api.load(ns, "twin")["metadata"] == created["metadata"]


def test_a_transaction_changes_every_table(api, ns):
    for name in "ab":
        api.create(ns, name)
    assert transact(api, change(ns, "a"), change(ns, "b")).status_code == 204
    assert [api.load(ns, name)["metadata"]["properties"] for name in "ab"] == [{"changed": "yes"}] * 2


def test_a_transaction_that_loses_one_table_changes_none(api, ns):
    first = api.create(ns, "a")
    api.create(ns, "b")
    api.files.after_write.append(lambda: api.commit(ns, add_snapshot(1), set_ref(1), name="b"))

    assert failure(transact(api, change(ns, "a"), change(ns, "b", NO_MAIN_YET))) == CONFLICT
    assert api.load(ns, "a") == first
    assert len(files_of(first)) == 1


def test_a_transaction_that_cannot_write_one_file_changes_nothing(api, ns):
    def fail():
        raise StorageError("disk full")

    first = api.create(ns, "a")
    api.create(ns, "b")
    api.files.after_write += [lambda: None, fail]

    assert failure(transact(api, change(ns, "a"), change(ns, "b"))) == (503, "ServiceUnavailableException")
    assert api.load(ns, "a") == first
    assert len(files_of(first)) == 1


def test_a_transaction_cannot_name_a_table_twice(api, ns):
    api.create(ns)
    assert failure(transact(api, change(ns, "t"), change(ns, "t"))) == (400, "BadRequestException")
