from tests.support.stack import Stack, table_path

ORDERS, HIDE = table_path("sales.orders"), {"x-icebin-hide-drop": "true"}


def test_by_default_no_defence_changes_an_answer(stack):
    stack.create("sales.orders")
    for path, parts in (("/v1/config", ("defaults", "overrides")), (ORDERS, ("metadata", "config"))):
        ours, theirs = (stack.request("GET", path, base=base).json for base in (None, stack.upstream_url))
        assert [ours.get(part) for part in parts] == [theirs.get(part) for part in parts]
    assert stack.request("DELETE", ORDERS, headers=HIDE).status == 204


def test_s3_deletes_are_turned_off_as_a_default(tmp_path):
    with Stack(tmp_path, gateway={"client_deletes": "disable-s3-deletes"}) as stack:
        assert stack.request("GET", "/v1/config").ok()["defaults"]["s3.delete-enabled"] == "false"


def test_gc_is_turned_off_for_clients_but_not_for_icebins_own_purge(tmp_path):
    with Stack(tmp_path, gateway={"client_deletes": "disable-gc"}) as stack:
        stack.create("sales.orders")
        assert stack.catalog().load_table("sales.orders").properties["gc.enabled"] == "false"
        assert stack.purge(stack.drop("sales.orders"))["outcome"] == "erased"


def test_only_a_flagless_drop_that_asks_is_answered_as_if_the_table_was_missing(tmp_path):
    with Stack(tmp_path, gateway={"hide_drop_on_request": True}) as stack:
        for query, headers, status in [("", HIDE, 404), ("", {}, 204), ("?purgeRequested=true", HIDE, 204)]:
            stack.create("sales.orders", rows=0)
            assert stack.request("DELETE", ORDERS + query, headers=headers).status == status
        assert len(stack.api("GET", "/deletions").ok()["deletions"]) == 3
