import pytest

from cli.commands.access import Role
from lifecycle.access import roles


def test_a_token_is_printed_bare_then_used_listed_and_revoked(icebin, ns, monkeypatch):
    def listed(*options):
        return [line.split()[1:] for line in icebin("token", "list", *options).out.splitlines() if ns in line]

    made = icebin("token", "create", ns, "--role", "viewer", "--role", "auditor", "--namespace", ns)
    [secret] = made.out.splitlines()
    assert (secret.startswith("icebin_v1_"), secret in made.err) == (True, False)
    assert listed() == [[ns, "active", "auditor,", "viewer", "(any)", ns, "never", "admin"]]
    assert icebin("token", "revoke", ns, "--dry-run").out.startswith("Would revoke")

    with monkeypatch.context() as holder:
        holder.setenv("ICEBIN_TOKEN", secret)
        assert icebin("role", "whoami").out.startswith(f"You are token:{ns}:")
        refused = icebin("token", "list")
        assert (refused.status, "needs the role admin" in refused.err) == (11, True)

    assert [icebin("token", "revoke", name).status for name in (ns, ns, "absent")] == [0, 0, 10]
    assert (listed(), listed("--all")[0][1]) == ([], "revoked")
    monkeypatch.setenv("ICEBIN_TOKEN", secret)
    refused = icebin("role", "whoami")
    assert (refused.status, "revoked" in refused.err) == (1, True)


def test_json_has_the_secret_and_a_dry_run_makes_none(icebin, ns):
    order = ("token", "create", ns, "--role", "operator", "--expires", "90d")
    assert "in 89 days" in icebin(*order, "--dry-run").out
    assert icebin(*order, "--dry-run", "-o", "json").json["token"] is None
    assert icebin(*order, "-o", "json").json["token"].startswith("icebin_v1_")
    assert icebin(*order).status == 11


def test_a_role_is_bound_listed_and_unbound(icebin, ns):
    def ours():
        return [line.split() for line in icebin("role").out.splitlines() if ns in line]

    binding = ("operator", "--group", "a&b=c", "--namespace", f"{ns}.`x.y`")
    assert icebin("role", "bind", *binding, "--dry-run").out.startswith("Would bind")
    assert ours() == []
    assert [icebin("role", "bind", *binding).status for _ in range(2)] == [0, 0]
    assert icebin("role", "unbind", *binding, "--dry-run").out.startswith("Would unbind")
    assert ours() == [["group", "a&b=c", "operator", "(any)", f"{ns}.`x.y`"]]
    assert [icebin("role", "unbind", *binding).status for _ in range(2)] == [0, 10]
    assert ours() == []


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("token create ci", "--role"),
        ("token create ci --role root", "viewer, auditor"),
        ("token create ci --role viewer --expires 1m", "minutes or months"),
        ("role bind viewer", "--subject or --group"),
        ("role bind viewer --subject a --group b", "--subject or --group"),
    ],
)
def test_a_usage_error_exits_2_and_says_what_to_type(icebin, typed, said):
    ran = icebin(*typed.split())
    assert (ran.status, ran.out, said in ran.err) == (2, "", True)


def test_the_roles_are_the_servers():
    assert set(Role) == set(roles.Role)
