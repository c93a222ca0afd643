"""A program that was written against a release still finds every name, argument, route and field."""

import importlib
import json
from pathlib import Path

import pytest

from tests.upgrade import interface

RELEASES = sorted(Path(__file__).parent.glob("releases/*/"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def released(request):
    return lambda name: json.loads((request.param / f"{name}.json").read_text())


def takes_the_same_calls(old, new):
    def positional(parameters):
        return [each.removesuffix("=") for each in parameters if each[0] not in ":*"]

    def required(parameters):
        return {each.lstrip(":") for each in parameters if not each.endswith("=") and each[0] != "*"}

    def named(parameters):
        return {each.strip(":=") for each in parameters}

    in_order = positional(new)[: len(positional(old))] == positional(old)
    return in_order and named(old) <= named(new) and required(new) <= required(old)


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b= :c= **rest", True),
        ("a= b= c= d= :e= **rest", True),
        ("b= a :c= **rest", False),
        ("a x= b= :c= **rest", False),
        ("a b :c= **rest", False),
        ("a :b= :c= **rest", False),
        ("a b= :c= :d **rest", False),
        ("a b= :c=", False),
    ],
)
def test_what_counts_as_the_same_signature(new, fits):
    assert takes_the_same_calls(["a", "b=", ":c=", "**rest"], new.split()) is fits


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_released_name_imports_and_takes_its_arguments(released):
    broken = {}
    for module, names in released("names").items():
        for path, old in names.items():
            try:
                value = interface.member(importlib.import_module(module), path)
            except (ImportError, AttributeError) as error:
                broken[f"{module}.{path}"] = str(error)
                continue
            if old is not None and not takes_the_same_calls(old, new := interface.parameters(value)):
                broken[f"{module}.{path}"] = f"{old} became {new}"
    assert broken == {}


def test_every_released_route_keeps_its_id_and_its_parameters(released):
    paths = interface.openapi()["paths"]
    for path, methods in released("openapi")["paths"].items():
        for method, old in methods.items():
            new = paths[path][method]
            was, now = (
                {(p["in"], p["name"]): p["required"] for p in o.get("parameters", [])} for o in (old, new)
            )
            assert new["operationId"] == old["operationId"]
            assert was.keys() <= now.keys(), (method, path)
            assert all(was.get(name) for name, required in now.items() if required), (method, path)


def test_every_released_body_keeps_its_fields_and_choices(released):
    old, new = released("openapi"), interface.openapi()
    assert old["components"]["schemas"].keys() <= new["components"]["schemas"].keys()
    for path, methods in old["paths"].items():
        for method, was in methods.items():
            now = new["paths"][path][method]
            for part in ("requestBody", "responses"):
                before, after = (facts(o.get(part), d) for o, d in ((was, old), (now, new)))
                # An answer may gain fields that it always has. A request may gain only optional ones.
                needed = {fact for fact in after - before if part == "requestBody" and fact[-1] == "required"}
                # What is required inside a new optional field is asked only of those who send that field.
                needed = {
                    fact for fact in needed if any(had[: len(fact) - 2] == fact[:-2] for had in before | {()})
                }
                assert (before - after, needed) == (set(), set()), (method, path, part)


def facts(node, document, trail=()):
    """Flattens a schema into its fields, types and choices, whatever the schemas on the way are called."""
    match node:
        case {"$ref": str(reference)}:
            return facts(document["components"]["schemas"][reference.rpartition("/")[2]], document, trail)
        case list():
            return set().union(*(facts(item, document, trail) for item in node))
        case dict():
            required = node["required"] if isinstance(node.get("required"), list) else []
            found = {(*trail, name, "required") for name in required}
            found |= {(*trail, "is", value) for value in [node.get("type"), *node.get("enum", ())] if value}
            for name, child in node.get("properties", {}).items():
                found |= {(*trail, name)} | facts(child, document, (*trail, name))
            for name, child in node.items():
                if name not in ("properties", "default", "enum", "required"):
                    found |= facts(child, document, trail)
            return found
    return set()


def test_tasks_queues_and_loggers_keep_their_names(released):
    now = interface.tasks() | {"loggers": interface.loggers()}
    assert {kind: set(names) - set(now[kind]) for kind, names in released("labels").items()} == {
        kind: set() for kind in now
    }
