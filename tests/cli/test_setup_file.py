"""Reading and writing the setup file, with no server."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from cli.setup_file import reader
from cli.setup_file.fields import SECTIONS
from gateway.management.setup import StatedBinding, StatedHold, StatedPolicy
from lifecycle.access.roles import Role
from lifecycle.rules.choices import DroppedName, Files
from lifecycle.rules.policies import UNSET

DOCS = Path(__file__).parents[2] / "docs"
[SAMPLE] = re.findall(r"```yaml\n(.*?)```", (DOCS / "setup.md").read_text(), re.DOTALL)
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def read(text):
    return reader.to_request(reader.parse_setup(text, "setup.yaml"))


def policy(*lines):
    return "policies:\n  - name: p\n" + "".join(f"    {line}\n" for line in lines)


def test_the_published_schema_is_the_codes_and_takes_the_manuals_sample(command):
    printed = command("setup", "schema").out
    assert printed == (DOCS / "setup.schema.json").read_text(), "icebin setup schema > docs/setup.schema.json"
    jsonschema.validate(yaml.safe_load(SAMPLE), json.loads(printed))
    for wrong in (policy("retian: 7d"), policy("retain: 30"), "bindings: [{role: admin}]", "format: 1"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(wrong), json.loads(printed))


def test_the_keys_and_choices_are_the_servers():
    policies, bindings, holds = (
        {key.replace("-", "_"): f for key, f in s.fields.items()} for s in SECTIONS.values()
    )
    assert policies.keys() == StatedPolicy.model_fields.keys() == {*UNSET, "name", "warehouse", "namespace"}
    assert bindings.keys() == StatedBinding.model_fields.keys()
    assert holds.keys() == StatedHold.model_fields.keys()
    for field, choices in [
        (policies["files"], Files),
        (policies["dropped_name"], DroppedName),
        (bindings["role"], Role),
    ]:
        assert set(field.schema["enum"]) == set(choices)


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        f"---\n{SAMPLE}---\n".encode(),
        SAMPLE.replace("erase-within", "Erase_Within")
        .replace("auditor", "Auditor")
        .replace("true", "Yes")
        .encode(),
        SAMPLE.replace("30d", "P30D").replace("30 days", "720h").replace("7y", "7 years").encode(),
        json.dumps(yaml.safe_load(SAMPLE), indent="\t").encode(),
    ],
    ids=["bom", "crlf", "powershell", "markers", "letter-case", "durations", "json"],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    (tmp_path / "setup.yaml").write_bytes(saved)
    assert read(reader.read_file(str(tmp_path / "setup.yaml"))) == read(SAMPLE)


@pytest.mark.parametrize(
    "text", ["no", "010", "1e3", "~", "null", "2026-03-01", "1:30", "0x1F", "1_000", ".inf"]
)
def test_unquoted_text_is_not_retyped(text):
    assert read(f"policies:\n- name: {text}\n  description: {text}\n  namespace:\n  - {text}\n") == {
        "policies": [{"name": text, "description": text, "namespace": [text]}]
    }


def test_anchors_and_merges_work_and_a_policys_own_key_wins():
    text = """
x-long: &long {retain: 30d, files: never}
x-short: &short {retain: 1d, protected: true}
policies:
  - {name: p, namespace: &ns [a], files: always, <<: [*long, *short]}
  - {name: q, namespace: *ns}
"""
    assert read(text)["policies"] == [
        {"name": "p", "namespace": ["a"], "retain": "30d", "files": "always", "protected": True},
        {"name": "q", "namespace": ["a"]},
    ]


REFUSED = [
    (policy("retention: 30d"), "line 3: There is no key 'retention'. Did you mean retain?"),
    (policy("name: reserved"), "line 3: The key 'name' is repeated from line 2. For reserved names"),
    (policy("retian: 30d"), "line 3: There is no key 'retian'. Did you mean retain?"),
    ("polices: []", "line 1: There is no key 'polices'. Did you mean policies?"),
    (policy("retain: 7y", "Retain: 1d"), "line 4: The key 'retain' is repeated from line 3"),
    (policy("retain: 7y") + "policies: []", "line 4: The key 'policies' is repeated"),
    (policy("retain: 30"), "line 3: retain: The duration '30' has no unit. Write 30s, 30h or 30d."),
    (policy("minimum: 1m"), "line 3: minimum: The duration '1m' could mean minutes or months"),
    (policy("minimum: 1:30"), "line 3: minimum: '1:30' is not a duration"),
    (policy("minimum:"), "line 3: minimum: It is empty"),
    (policy("namespace: ~"), "line 3: namespace: ~ could mean nothing"),
    (policy("namespace: [[a]]"), "line 3: namespace: Expected one value"),
    (policy("locked: ture"), "line 3: locked: 'ture' is neither true nor false"),
    (policy("files: nevr"), "is not one of never, if-requested, always"),
    (policy("match: *_tmp"), "line 3: *_tmp is an alias of no anchor above. If it is text, quote it."),
    (policy("description: !important thing"), "line 3: The tag !important"),
    (policy("retain:\xa07d", "files: never"), "no-break space"),
    (policy("description: a: b"), "line 3: This is not YAML"),
    (policy("description: \x1b[2J"), "line 3: YAML allows no control character"),
    (policy("namespace: a.b") + "  - {name: p, namespace: [a, b]}", "line 4: This policy is also on line 2"),
    (policy("retain: 1") + "  - retain: 1d", "line 4: This policy needs a name"),
    (policy("retain: 1d") + "---\npolicies: []", "line 5: A second document"),
    ("bindings: [{role: admin, subject: a, group: b}]", "exactly one of subject and group"),
    ("format: 2\nrules: []", "line 1: This Icebin reads format 1 only"),
    ("policies:\n", "For none, write []"),
    ("# nothing\n", "The file is empty"),
    ("format: 1\n", "has a list of policies"),
    ("policies: &self [*self]", "alias of no anchor"),
    (BOMB, "With its aliases written out"),
    ("[" * 100, "nested deeper than the limit"),
    ("[" * 500_000, "nest"),
    ("#" * (reader.MAX_FILE_SIZE + 1), "larger than the limit of 1 MiB"),
    (policy(f"description: {'é' * 200_000}"), "As JSON"),
    (policy("description: caf\udce9"), "not text in UTF-8 or UTF-16"),
]


@pytest.mark.parametrize(("text", "said"), REFUSED, ids=[said[:50] for _, said in REFUSED])
def test_a_mistake_is_refused_with_its_line_before_any_server_is_asked(command, impostor, text, said):
    Path("setup.yaml").write_bytes(text.encode(errors="surrogateescape"))
    ran = command("setup", "apply", "setup.yaml", "--prune", "--yes")
    assert (ran.status, ran.out, impostor.requests) == (2, "", [])
    assert said in ran.err.replace("\n", " ")
