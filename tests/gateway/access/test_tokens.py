import logging
from datetime import datetime, timedelta

import pytest

from gateway.app import Gateway
from lifecycle.access import tokens
from lifecycle.access.roles import Unauthorized
from lifecycle.ledger.store import Ledger
from lifecycle.runtime import Runtime
from tests.gateway.access.callers import audit_entries, calling, holding, new_token
from tests.support.stack import TOKEN, Stack, serving


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("tokens")) as running:
        yield running


def test_a_token_has_each_role_in_each_namespace_until_it_is_revoked_on_every_gateway(stack_on_each_database):
    stack = stack_on_each_database
    made = new_token(stack, "viewer", "auditor", name="ci", warehouse="default", namespaces=["a.b", "`a.b`"])
    own, ledger = stack.runtime, Ledger(stack.settings.ledger_url)
    with serving(Gateway(Runtime(own.settings, ledger, own.upstream, own.storage, print), TOKEN)) as other:
        holder = calling(stack, made["token"], other)
        assert holder("GET", "/whoami").ok() == {
            "name": f"token:ci:{made['id'][:12]}",
            "grants": [
                {"role": role, "warehouse": "default", "namespace": namespace}
                for namespace in (["a", "b"], ["a.b"])
                for role in ("auditor", "viewer")
            ],
        }
        assert stack.api("POST", "/tokens/revoke", {"ref": made["id"][:12]}).ok()["state"] == "revoked"
        refused = holder("GET", "/whoami")
    ledger.close()
    assert (refused.status, "revoked" in refused.error["message"]) == (401, True)


def test_a_token_works_up_to_its_expiry_and_not_from_then_on(stack):
    made = new_token(stack, "viewer", expires="90d")
    expiry = datetime.fromisoformat(made["expires_at"])
    assert expiry - datetime.fromisoformat(made["created_at"]) == timedelta(90)
    assert tokens.caller_for_secret(stack.ledger, made["token"], expiry - timedelta(microseconds=1)).grants
    with pytest.raises(Unauthorized, match="expired"):
        tokens.caller_for_secret(stack.ledger, made["token"], expiry)
    assert holding(stack, "viewer", expires="0.001ms")("GET", "/whoami").status == 401


def test_nothing_but_the_whole_secret_is_accepted(stack):
    made, other = new_token(stack, "admin"), new_token(stack, "viewer")
    secret = made["token"]
    stored = stack.ledger.get(tokens.Token, made["id"]).hash
    borrowed = other["token"].replace(other["id"], made["id"])
    for wrong in ("", secret[:-1], secret + "0", secret[:-64] + stored, borrowed, made["id"], "é", "a.b.c"):
        assert calling(stack, wrong)("GET", "/whoami").status == 401, wrong


def test_the_secret_is_in_one_answer_and_nowhere_else(stack, caplog):
    caplog.set_level(logging.DEBUG)
    reply = stack.api("POST", "/tokens", {"name": "secretive", "roles": ["admin"]})
    secret = reply.ok()["token"]
    assert (secret.startswith("icebin_v1_"), reply.headers["cache-control"]) == (True, "no-store")
    holder = calling(stack, secret)
    later = [holder("GET", "/tokens")]
    later += [holder("POST", "/tokens/revoke", {"ref": ref}) for ref in (secret, "secretive")]
    assert [each.status for each in later] == [200, 404, 200]
    stored = b"".join(file.read_bytes() for file in stack.settings.home.glob("ledger.db*"))
    assert b"secretive" in stored
    assert secret[-64:].encode() not in b"".join([stored, caplog.text.encode(), *(x.body for x in later)])
    assert "hash" not in later[0].json[0]


def test_the_log_tells_a_token_from_the_admin_and_from_an_earlier_one_of_its_name(stack):
    before, actors = len(audit_entries(stack)), []
    for _ in range(2):
        made = new_token(stack, "admin", name="admin")
        assert stack.api("POST", "/tokens", {"name": "admin", "roles": ["viewer"]}).status == 409
        calling(stack, made["token"])("POST", "/tokens/revoke", {"ref": "admin"}).ok()
        stack.api("POST", "/tokens/revoke", {"ref": "admin"}).ok()
        actors += [("token.created", "admin", made["id"]), ("token.revoked", made["actor"], made["id"])]
    logged = [(x["action"], x["actor"], x["details"]["token_id"]) for x in audit_entries(stack)[before:]]
    assert logged == actors
    assert len({actor for _, actor, _ in logged}) == 3


@pytest.mark.parametrize(
    "order",
    [
        {"name": ""},
        {"name": "oidc:ana"},
        {"name": "a\nb"},
        {"name": "x" * 65},
        {"name": "0123456789AB"},
        {"roles": []},
        {"roles": ["root"]},
        {"namespaces": [""]},
        {"warehouse": ""},
        {"warehouse": "\ud800"},
        {"warehouse": "misspelt"},
        {"expires": "0"},
        {"expires": "30"},
        {"namespace": "sales"},
    ],
    ids=ascii,
)
def test_a_bad_order_makes_no_token(stack, order):
    before = stack.api("GET", "/tokens").ok()
    assert stack.api("POST", "/tokens", {"name": "bad", "roles": ["viewer"]} | order).status in (400, 404)
    assert stack.api("GET", "/tokens").ok() == before


def test_a_name_that_cannot_be_stored_is_not_found(stack):
    assert stack.api("POST", "/tokens/revoke", {"ref": "\ud800"}).status == 404


@pytest.mark.parametrize(
    "reach",
    [
        {},
        {"namespaces": ["sales"]},
        {"warehouse": "default"},
        {"warehouse": "default", "namespaces": ["sales", "hr"]},
        {"warehouse": "default", "namespaces": ["sales2"]},
        {"warehouse": "other", "namespaces": ["sales"]},
    ],
    ids=str,
)
def test_an_admin_gives_nothing_beyond_its_own_scope(stack, reach):
    admin = holding(stack, "admin", warehouse="default", namespaces=["sales"])
    assert admin("POST", "/tokens", {"name": "wider", "roles": ["viewer"]} | reach).status == 403
    binding = {"role": "viewer", "group": "g", "warehouse": reach.get("warehouse")}
    assert (
        admin("POST", "/bindings", binding | {"namespace": reach.get("namespaces", [None])[-1]}).status == 403
    )


def test_an_admin_learns_nothing_of_the_tokens_outside_its_scope(stack):
    admin = holding(stack, "admin", name="east-admin", namespaces=["east"])
    outside = new_token(stack, "viewer", name="shared", namespaces=["east", "west"])
    assert [token["name"] for token in admin("GET", "/tokens").ok()] == ["east-admin"]
    answers = [admin("POST", "/tokens/revoke", {"ref": ref}) for ref in ("absent", "shared", outside["id"])]
    assert {(answer.status, answer.body) for answer in answers} == {(404, answers[0].body)}

    admin("POST", "/tokens", {"name": "shared", "roles": ["viewer"], "namespaces": ["east.eu"]}).ok()
    assert stack.api("POST", "/tokens/revoke", {"ref": "shared"}).error["type"] == "ambiguous"
    assert admin("POST", "/tokens/revoke", {"ref": "shared"}).ok()["namespaces"] == [["east", "eu"]]
    assert calling(stack, outside["token"])("GET", "/whoami").status == 200


def test_an_admin_learns_nothing_of_the_bindings_outside_its_scope(stack):
    admin = holding(stack, "admin", namespaces=["north"])
    before = admin("DELETE", "/bindings?role=viewer&group=g&namespace=south")
    for namespace in ("north.a", "south"):
        stack.api("POST", "/bindings", {"role": "viewer", "group": "g", "namespace": namespace}).ok()
    assert [binding["namespace"] for binding in admin("GET", "/bindings").ok()] == [["north", "a"]]
    after = admin("DELETE", "/bindings?role=viewer&group=g&namespace=south")
    assert (after.status, after.body) == (403, before.body)


def test_with_the_ledger_down_the_admin_token_works_and_others_are_told_to_wait(tmp_path):
    with Stack(tmp_path) as stack:
        holder = holding(stack, "admin")
        stack.ledger.engine = Ledger(f"sqlite:///{tmp_path}/absent/ledger.db").engine
        assert stack.api("GET", "/whoami").ok()["name"] == "admin"
        assert holder("GET", "/whoami").error["type"] == "ledger-down"
