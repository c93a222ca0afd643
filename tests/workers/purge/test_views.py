"""Icebin deletes no file of a view, and its receipt says what the upstream has left."""

import json

import pytest

from gateway.asgi import json_answer
from tests.support.vendors import WithViews
from tests.workers.purge.lake import kept

VIEWS = "/v1/namespaces/db/views"


class WithStoredViews(WithViews):
    metadata_location = None

    async def answer(self, call):
        answer = await super().answer(call)
        if call.method == "GET" and "/views/" in call.path and answer.ok:
            return json_answer(200, json.loads(answer.body) | {"metadata-location": self.metadata_location})
        return answer


def dropped_view(lake, directory):
    """Its deletion and its two metadata files."""
    lake.request("POST", "/v1/namespaces", {"namespace": ["db"]})
    metadata = lake.request("POST", VIEWS, {"name": "v"}).ok()["metadata"]
    files = [f"{directory}/metadata/{number}.metadata.json" for number in range(2)]
    for file in files:
        lake.put(file, json.dumps(metadata).encode())
    lake.wire.app.metadata_location = files[-1]
    lake.request("DELETE", f"{VIEWS}/v").ok()
    return lake.api("GET", "/deletions/resolve?ref=db.v").ok()["deletion"]["id"], files


@pytest.fixture
def lake(open_lake):
    return open_lake(wrap_upstream=WithStoredViews)


def test_a_view_is_erased_only_once_its_metadata_files_are_gone(lake):
    lake.live("db.neighbour", "v")
    deletion, (older, newest) = dropped_view(lake, lake.at("v"))
    lake.remove(newest)
    receipt = lake.purge(deletion)
    assert (receipt["outcome"], kept(receipt), receipt["kept"][0]["examples"]) == (
        "partial",
        {"view": 1},
        [older],
    )
    lake.remove(older)
    assert lake.purge(deletion)["outcome"] == "erased"


def test_a_view_outside_the_roots_is_not_called_erased(lake):
    receipt = lake.purge(dropped_view(lake, lake.elsewhere)[0])
    assert (receipt["outcome"], "could not be listed" in receipt["notes"][0]) == ("partial", True)


class PurgingUnlessTold(WithStoredViews):
    """As Lakekeeper does, it deletes a dropped view's files unless the request says not to."""

    remove = None

    async def answer(self, call):
        if call.method == "DELETE" and "purgeRequested=false" not in call.query:
            self.remove()
        return await super().answer(call)


def test_the_upstream_is_told_to_leave_the_files_that_the_receipt_calls_kept(open_lake):
    lake = open_lake(wrap_upstream=PurgingUnlessTold)
    deletion, files = dropped_view(lake, lake.at("v"))
    deleted_later = []
    lake.wire.app.remove = lambda: deleted_later.extend(files)
    assert kept(lake.purge(deletion, keep_files=True)) == {"view": len(files)}
    assert deleted_later == []


@pytest.mark.parametrize("keep_files", [False, True])
def test_what_the_upstream_deletes_unasked_is_counted(lake, keep_files):
    deletion, (_, newest) = dropped_view(lake, lake.at("v"))
    lake.wire.fail("DELETE", "_sealed", before=lambda: lake.remove(newest))
    receipt = lake.purge(deletion, keep_files=keep_files)
    assert (receipt["outcome"], receipt["files_deleted"], kept(receipt)) == ("partial", 1, {"view": 1})
    assert "The upstream itself deleted 1 metadata file" in receipt["notes"][0]
