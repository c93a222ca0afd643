import json
import subprocess

from tests.support.events import told


def test_events_are_an_array_oldest_first_and_each_option_narrows_it(icebin, dropped, ns):
    table = dropped()

    def listed(*options):
        return told(icebin("events", "--namespace", ns, *options, "--output", "json").json)

    life = [f"{verb}-table {ns}.orders" for verb in ("create", "update", "drop")]
    assert listed() == listed("--since", "1h") == [f"create-namespace {ns}", *life]
    assert listed("--kind", "table") == listed("--uuid", table.metadata.table_uuid) == life
    assert listed("--type", "drop-table", "--type", "update-table") == listed("--limit", 2) == life[1:]
    assert listed("--actor", "nobody") == listed("--warehouse", "other") == listed("--limit", 0) == []


def test_the_text_of_a_drop_says_how_to_undo_it_and_names_stay_inert(icebin, dropped, catalog, ns):
    dropped()
    catalog.create_namespace((ns, "red\u202e"))
    *_, drop, namespace = icebin("events", "--name", ns).out.splitlines()
    assert f"{ns}.orders" in drop and "restorable until" in drop and namespace.isprintable()
    assert icebin("restore", drop.partition("deletion ")[2][:12]).status == 0
    assert icebin("events", "--name", f"{ns}.absent").err == "No event matches.\n"
    assert icebin("events", "--limit", 0).err == ""


def test_a_misspelt_type_is_a_usage_error_that_lists_the_real_ones(icebin):
    ran = icebin("events", "--type", "drop")
    assert (ran.status, ran.out, "drop-table" in ran.err) == (2, "", True)


def test_following_prints_a_line_of_json_as_each_event_happens(server, catalog, ns):
    catalog.create_namespace(ns)
    command = server.command("events", "--follow", "--name", ns, "--output", "json")
    with subprocess.Popen(command, env=server.env, stdout=subprocess.PIPE) as follower:
        try:
            events = [json.loads(follower.stdout.readline())]
            catalog.drop_namespace(ns)
            events.append(json.loads(follower.stdout.readline()))
        finally:
            follower.kill()
    assert told(events) == [f"create-namespace {ns}", f"drop-namespace {ns}"]
