"""Under a hold that keeps snapshots, nothing that passes through the gateway destroys a table's history."""

import json
from types import SimpleNamespace
from uuid import uuid4

import pytest
from pyiceberg.exceptions import ForbiddenError

from gateway.app import Gateway
from gateway.asgi import json_answer
from gateway.catalog import large_json
from lifecycle.ledger.store import Ledger, LedgerDown
from lifecycle.references import changes
from lifecycle.rules.refusals import sum_up_refusals
from lifecycle.runtime import Runtime
from tests.compliance.history import (
    change,
    commit,
    expire,
    keep,
    metadata,
    next_snapshot,
    remove_ref,
    rows,
    set_property,
    set_ref,
    tags_of,
    transaction,
    with_snapshot,
)
from tests.compliance.office import Office
from tests.support.services import wait_for
from tests.support.stack import TOKEN, serving, table_path
from tests.support.vendors import Vendor

DAY = 86_400_000
PADDING = set_property("x" * large_json.SMALL_BYTES)


@pytest.fixture(scope="module")
def held(shared):
    """A table whose rows were deleted after the hold, with a tag and a branch, and a free one beside it."""
    table = shared.create("case.books", rows=3)
    old = table.current_snapshot().snapshot_id
    table.append(rows(3))
    kept = table.current_snapshot().snapshot_id
    branch = set_ref("audit", old, "branch", max_snapshot_age_ms=9 * DAY, min_snapshots_to_keep=5)
    commit(shared, "case.books", set_ref("q1", old, max_ref_age_ms=90 * DAY), branch).ok()
    with_snapshot(shared, "free.books")
    hold = keep(shared, "case")
    table.refresh().delete()
    return SimpleNamespace(name="case.books", old=old, kept=kept, tag=hold["tags"]["tag"], hold=hold)


def refusals(lake, name, verb="commit"):
    return [
        each
        for each in lake.audited(f"{verb}.refused")
        if f"{'.'.join(each['namespace'])}.{each['name']}" == name
    ]


def assert_refused(lake, held, send, attempt):
    before = metadata(lake, held.name)
    reply = send()
    assert (reply.status, reply.error["type"]) == (403, "ForbiddenException"), reply.body
    assert "ACME" not in reply.error["message"]
    assert metadata(lake, held.name) == before
    assert attempt in [each["attempt"] for each in refusals(lake, held.name)]


ATTEMPTS = {
    "expire the kept snapshot": lambda t: (expire(t.kept), "remove-snapshots"),
    "expire an older one": lambda t: (expire(t.old), "remove-snapshots"),
    "in capitals": lambda t: (expire(t.old) | {"action": "Remove-SNAPSHOTS"}, "remove-snapshots"),
    "remove a schema": lambda t: ({"action": "remove-schemas", "schema-ids": [7]}, "remove-schemas"),
    "remove a spec": lambda t: (
        {"action": "remove-partition-specs", "spec-ids": [7]},
        "remove-partition-specs",
    ),
    "remove a key": lambda t: ({"action": "remove-encryption-key", "key-id": "k"}, "remove-encryption-key"),
    "remove a tag": lambda t: (remove_ref("q1"), "remove-ref"),
    "remove a branch": lambda t: (remove_ref("audit"), "remove-ref"),
    "move a tag": lambda t: (set_ref("q1", t.kept, max_ref_age_ms=90 * DAY), "replace-ref"),
    "make a tag a branch": lambda t: (set_ref("q1", t.old, "branch"), "replace-ref"),
    "age a tag": lambda t: (set_ref("q1", t.old, max_ref_age_ms=1), "shorten-ref"),
    "age a branch": lambda t: (set_ref("audit", t.old, "branch", max_ref_age_ms=1), "shorten-ref"),
    "thin a branch": lambda t: (set_ref("audit", t.old, "branch", min_snapshots_to_keep=1), "shorten-ref"),
    "remove Icebin's tag": lambda t: (remove_ref(t.tag), "change-icebin-tag"),
    "move Icebin's tag": lambda t: (set_ref(t.tag, t.old), "change-icebin-tag"),
    "age Icebin's tag": lambda t: (set_ref(t.tag, t.kept, max_ref_age_ms=1), "change-icebin-tag"),
    "an unknown update": lambda t: (expire(t.old) | {"action": "remove_snapshots"}, "unclear"),
    "a key in capitals": lambda t: (set_property() | {"Action": "remove-snapshots"}, "unclear"),
    "an id as text": lambda t: (set_ref("q1", str(t.kept)), "unclear"),
}


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_a_commit_that_would_lose_history_is_refused_alone_and_in_a_transaction(shared, held, attempt):
    update, word = ATTEMPTS[attempt](held)
    assert_refused(shared, held, lambda: commit(shared, held.name, set_property(), update), word)
    both = change("free.books", set_property("in vain")), change(held.name, update)
    assert_refused(shared, held, lambda: transaction(shared, *both), word)
    assert "k" not in metadata(shared, "free.books")["properties"]


def test_so_is_one_that_is_too_large_to_parse_in_the_gateway(shared, held):
    many = expire(*range(100, 40_000), held.old)
    assert_refused(shared, held, lambda: commit(shared, held.name, many), "remove-snapshots")
    both = change("free.books", PADDING), change(held.name, remove_ref("q1"))
    assert_refused(shared, held, lambda: transaction(shared, *both), "remove-ref")


def test_keys_that_are_repeated_cannot_hide_an_update_or_a_table(shared, held):
    def first(key, value, document):
        return f"{{{json.dumps(key)}: {json.dumps(value)}, {json.dumps(document)[1:]}"

    def send(path, body):
        return shared.request("POST", path, body.encode())

    hidden = first("action", "remove-snapshots", expire(held.old) | set_property())
    for body in (f'{{"updates": [{hidden}]}}', first("updates", [expire(held.old)], {"updates": []})):
        assert_refused(shared, held, lambda body=body: send(table_path(held.name), body), "unclear")
    before, lost = metadata(shared, held.name), change(held.name, expire(held.old))
    other = first("identifier", lost["identifier"], change("free.books", expire(held.old)))
    for body, status in {
        f'{{"table-changes": [{other}]}}': 403,
        first("table-changes", [lost], {"table-changes": [change("free.books")]}): 403,
        first("table-changes", [lost], {"table-changes": []}): 400,
    }.items():
        assert send("/v1/transactions/commit", body).status == status
    assert send(table_path("free.books"), json.dumps(lost)).status == 403
    assert metadata(shared, held.name) == before


def test_no_way_of_dropping_or_replacing_the_table_works(shared, held):
    path, location = table_path(held.name), shared.catalog().load_table("free.books").metadata_location
    overwrite = {"name": "books", "metadata-location": location, "overwrite": True}
    for reply in (
        shared.request("DELETE", path),
        shared.request("DELETE", f"{path}?purgeRequested=true"),
        shared.request("POST", f"{path}/unregister"),
        shared.request("POST", "/v1/namespaces/case/register", overwrite),
        commit(shared, held.name, {"action": "assign-uuid", "uuid": str(uuid4())}),
    ):
        assert reply.status == 403
    assert shared.api("POST", "/deletions", {"table": held.name}).error["type"] == "held"
    assert shared.request("DELETE", "/v1/namespaces/case").status == 409
    assert shared.request("DELETE", "/v1/namespaces/case?cascade=true").status == 400
    assert [each["why"] for each in refusals(shared, held.name, "drop")] == ["held"] * 2


def test_pyiceberg_cannot_expire_and_reads_the_rows_as_of_the_hold(shared, held):
    table = shared.catalog().load_table(held.name)
    table.append(rows(7))
    loose = table.current_snapshot().parent_snapshot_id
    with pytest.raises(ForbiddenError, match="legal hold"):
        table.maintenance.expire_snapshots().by_id(loose).commit()
    assert shared.rows(held.name) == [7]
    as_held = table.scan(snapshot_id=table.refresh().snapshot_by_name(held.tag).snapshot_id)
    assert sorted(as_held.to_arrow()["id"].to_pylist()) == [0, 1, 2, 3]


def test_writes_go_on_and_cost_no_load_once_the_tag_is_known(shared, ns):
    with_snapshot(shared, name := f"{ns}.t")
    hold, table = keep(shared, name), shared.catalog().load_table(name)
    commit(
        shared, name, *next_snapshot(2), set_ref("v1", 1, max_ref_age_ms=DAY), set_ref("b", 1, "branch")
    ).ok()
    commit(shared, name, set_ref("v1", 1, max_ref_age_ms=2 * DAY), set_ref("b", 2, "branch")).ok()
    commit(shared, name, remove_ref("main"), *next_snapshot(3)).ok()
    commit(shared, name, set_ref("main", 2, "branch")).ok()
    shared.wire.requests.clear()
    table.transaction().set_properties(k="v").commit_transaction()
    assert [method for method, *_ in shared.wire.requests] == ["POST"]
    assert tags_of(shared, name) == {hold["tags"]["tag"]: 1}


def test_the_hold_follows_a_rename_out_of_its_namespace_and_other_tables_are_free(shared, ns):
    for name in (f"{ns}.t", f"{ns}_out.free"):
        with_snapshot(shared, name)
        commit(shared, name, *next_snapshot(2)).ok()
    keep(shared, ns)
    shared.rename(f"{ns}.t", moved := f"{ns}_out.t").ok()
    assert commit(shared, moved, expire(1)).status == 403
    assert shared.request("DELETE", table_path(moved)).status == 403
    commit(shared, f"{ns}_out.free", expire(1)).ok()
    assert commit(shared, f"{ns}_out.free", {"action": "unheard-of"}).status == 400


def test_a_table_that_was_renamed_behind_icebins_back_keeps_its_tagged_snapshot(shared, ns, monkeypatch):
    with_snapshot(shared, f"{ns}.t")
    with_snapshot(shared, f"{ns}_out.other")
    keep(shared, ns)
    commit(shared, f"{ns}.t", *next_snapshot(2), *next_snapshot(3)).ok()
    ends = {"source": change(f"{ns}.t")["identifier"], "destination": change(f"{ns}_out.t")["identifier"]}
    shared.request("POST", "/v1/tables/rename", ends, base=shared.upstream_url).ok()
    assert commit(shared, f"{ns}_out.t", expire(2)).status == 403
    ledger_is_down(monkeypatch, shared.ledger)
    assert commit(shared, f"{ns}_out.t", expire(1)).status == 403
    commit(shared, f"{ns}_out.t", expire(2)).ok()


def test_neither_a_registered_copy_nor_a_restore_in_its_place_gets_at_the_table(shared, ns):
    with_snapshot(shared, name := f"{ns}.t")
    deletion = shared.drop(name)
    with_snapshot(shared, name)
    untagged = shared.request("GET", table_path(name)).ok()["metadata-location"]
    keep(shared, ns)
    assert shared.restore(deletion, on_conflict="replace").error["type"] == "held"
    shared.register(copy := f"{ns}_out.copy", untagged).ok()
    assert commit(shared, copy, expire(1)).status == 403
    assert shared.request("DELETE", table_path(copy)).status == 403


class Listening(Vendor):
    """Keeps each body, signs anything, and denies strangers all and writers the right to read."""

    def __init__(self, catalog):
        super().__init__(catalog)
        self.bodies = []

    async def answer(self, call):
        self.bodies.append(call.body)
        if call.token == "stranger" or (call.token == "writer" and call.method == "GET"):
            status = 401 if call.token == "stranger" else 403
            return json_answer(status, {"error": {"message": "no", "type": "Denied", "code": status}})
        return json_answer(200, {"headers": {}}) if "sign" in call.path else await super().answer(call)


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    with Office(tmp_path_factory.mktemp("listening").resolve(), wrap_upstream=Listening) as office:
        yield office


def test_without_such_a_hold_a_commit_passes_untouched_and_asks_nobody(tmp_path, monkeypatch):
    with Office(tmp_path.resolve(), wrap_upstream=Listening) as lake:
        with_snapshot(lake, "sales.t")
        assert "--keep-snapshots" in lake.hold("sales").ok()["notes"][0]
        monkeypatch.setattr("gateway.catalog.history._effects_of", lambda _: pytest.fail("It was parsed."))
        revision, body = (
            lake.ledger.revision(),
            json.dumps(change("sales.t", *next_snapshot(2), expire(1)), indent=3),
        )
        lake.wire.app.bodies.clear()
        lake.request("POST", table_path("sales.t"), body.encode()).ok()
        assert (lake.wire.app.bodies, lake.ledger.revision()) == ([body.encode()], revision)
        monkeypatch.undo()

        tag = f"icebin_{'a' * 32}"
        escaped = json.dumps({"updates": [set_ref(tag, 2)]}).replace("icebin_", "icebin\\u005f")
        assert lake.request("POST", table_path("sales.t"), escaped.encode()).status == 403
        assert commit(lake, "sales.t", PADDING, remove_ref(tag)).status == 403


def test_a_stranger_learns_nothing_and_a_writer_who_cannot_read_is_refused(listening, ns):
    with_snapshot(listening, name := f"{ns}.t")
    keep(listening, name)
    assert commit(listening, name, expire(1), headers={"authorization": "Bearer stranger"}).status == 401
    assert refusals(listening, name) == []
    listening.rename(name, moved := f"{ns}.moved").ok()
    as_writer = {"authorization": "Bearer writer"}
    assert "legal hold" in commit(listening, moved, expire(1), headers=as_writer).error["message"]
    commit(listening, moved, *next_snapshot(2), headers=as_writer).ok()


def test_a_delete_of_a_held_tables_files_is_not_signed(listening, ns):
    def sign(route, method, key):
        return listening.request(
            "POST", route, {"method": method, "uri": f"http://127.0.0.1/lake/{key}"}
        ).status

    with_snapshot(listening, name := f"{ns}.t")
    hold = keep(listening, name)
    with listening.ledger.engine.begin() as connection:  # The catalog of this test has no bucket.
        connection.exec_driver_sql(
            f"UPDATE held_table SET location = 's3://lake/{ns}/' WHERE hold_id = '{hold['id']}'"
        )
    for route in (f"{table_path(name)}/sign", "/v1/aws/s3/sign"):
        assert [sign(route, method, f"{ns}/data/a") for method in ("DELETE", "GET", "PUT")] == [403, 200, 200]
    assert sign("/v1/aws/s3/sign", "DELETE", f"{ns}2/data/a") == 200
    assert {each["attempt"] for each in refusals(listening, name, "delete")} == {"sign-delete"}
    listening.release(hold)
    assert sign("/v1/aws/s3/sign", "DELETE", f"{ns}/data/a") == 200


def test_a_client_that_keeps_trying_leaves_one_entry_and_then_a_count(lake):
    with_snapshot(lake, "sales.t")
    keep(lake, "sales")
    for number in range(5):
        assert commit(lake, "sales.t", remove_ref(f"b{number}")).status == 403
        assert lake.request("DELETE", table_path("sales.t")).status == 403
    sum_up_refusals(lake.ledger)
    assert [len(refusals(lake, "sales.t", verb)) for verb in ("commit", "drop")] == [1, 1]
    with lake.later(minutes=11):
        sum_up_refusals(lake.ledger)
    for verb in ("commit", "drop"):
        assert [each.get("repeats") for each in refusals(lake, "sales.t", verb)] == [None, 4]


def ledger_is_down(monkeypatch, ledger):
    def down(*_):
        raise LedgerDown("The ledger is not available.")

    monkeypatch.setattr(ledger, "_connection", down)


def test_with_the_ledger_down_the_cached_holds_count_and_the_refusal_is_audited_later(lake, monkeypatch):
    with_snapshot(lake, "sales.t")
    tag = keep(lake, "sales")["tags"]["tag"]
    with_snapshot(lake, "sales.later")
    ledger_is_down(monkeypatch, lake.ledger)
    commit(lake, "sales.later", *next_snapshot(2)).ok()
    assert commit(lake, "sales.later", expire(1)).status == 403
    monkeypatch.undo()
    assert tags_of(lake, "sales.later") == {tag: 1}
    wait_for(lambda: refusals(lake, "sales.later"), "the refusal's audit entry")


def test_another_gateway_refuses_as_soon_as_the_hold_is_placed(lake, monkeypatch):
    with_snapshot(lake, "sales.t")
    ledger = Ledger(lake.settings.ledger_url)
    other = Runtime(lake.settings, ledger, lake.runtime.upstream, lake.runtime.storage, lake.woken.append)
    # As in another process, nothing wakes it.
    monkeypatch.setattr(changes.ChangeLog, "wake", lambda _: None)
    with serving(Gateway(other, TOKEN), lifespan="on") as url:
        commit(lake, "sales.t", *next_snapshot(2), base=url).ok()
        assert keep(lake, "sales")["warnings"] == []
        assert commit(lake, "sales.t", expire(1), base=url).status == 403

        ledger_is_down(monkeypatch, ledger)
        monkeypatch.setattr(changes, "PATIENCE_SECONDS", 0.05)
        assert "has not confirmed" in keep(lake, "sales", case="Another")["warnings"][0]
        monkeypatch.undo()
    ledger.close()


def test_a_gateway_that_has_never_read_the_ledger_lets_only_writes_through(lake, monkeypatch):
    with_snapshot(lake, "sales.t")
    ledger_is_down(monkeypatch, lake.ledger)
    with serving(Gateway(lake.runtime, TOKEN), lifespan="on") as url:
        commit(lake, "sales.t", *next_snapshot(2), base=url).ok()
        assert commit(lake, "sales.t", expire(1), base=url).status == 503
        monkeypatch.undo()
        commit(lake, "sales.t", expire(1), base=url).ok()
