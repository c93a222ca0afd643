"""Whatever the bytes, a reader returns or raises Unreadable. A crash or a hang fails the run too."""

import json
from contextlib import suppress
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.iceberg.avro_container import open_container
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.manifests import Manifest, read_manifest, read_manifest_list
from lifecycle.iceberg.metadata import read_metadata
from tests.support.synthetic import COMPRESSORS, SyntheticTable, avro_container, avro_long

codecs = st.sampled_from(list(COMPRESSORS))
extremes = st.sampled_from([avro_long(n) for n in (-1, 2**31, 2**32, 2**63 - 1, -(2**63))] + [b"\xff" * 11])
# Each: how far from the end, how many bytes go, and what takes their place.
edits = st.lists(
    st.tuples(st.integers(0, 5000), st.integers(0, 3), st.binary(max_size=3) | extremes),
    min_size=1,
    max_size=3,
)
avro_words = st.sampled_from(["null", "long", "string", "record", "array", "map", "fixed", "r2"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**63) | st.floats(-9, 9) | avro_words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "items"]), inner),
    max_leaves=3,
)


@cache
def samples(codec):
    """A manifest, its list, and the table's metadata."""
    store = {}
    table = SyntheticTable(store.__setitem__, "/t", 3, {"a": "b"}, codec=codec)
    commit = table.commit(3, statistics=True)
    return store[commit.manifests[0]], store[commit.manifest_list], store[table.metadata_location]


def edited(content, changes):
    for distance, length, replacement in changes:
        start = len(content) - distance % (len(content) + 1)
        content = content[:start] + replacement + content[start + length :]
    return content


def with_one_value_replaced(encoded, choice, value):
    document = json.loads(encoded)
    places, pending = [], [document]
    for node in pending:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                pending.append(node[key])
    node, key = places[choice % len(places)]
    node[key] = value
    return document


def assert_paths_or_refusal(content):
    paths = []
    with suppress(Unreadable):
        paths += read_manifest(content, Manifest("/m", None, None))
    with suppress(Unreadable):
        paths += [manifest.path for manifest in read_manifest_list(content, 10)]
    with suppress(Unreadable):
        files = read_metadata(content)
        paths += [files.location, *files.statistics, *files.previous]
    assert all(path and isinstance(path, str) for path in paths)


@settings(max_examples=400)
@given(codecs, st.integers(0, 2), edits)
def test_damaged_files_give_paths_or_a_refusal(codec, which, changes):
    assert_paths_or_refusal(edited(samples(codec)[which], changes))


@settings(max_examples=400)
@given(codecs, st.integers(0, 1), edits)
def test_damaged_records_in_sound_framing_give_paths_or_a_refusal(codec, which, changes):
    container = open_container(samples("null")[which])
    stored = COMPRESSORS[codec](edited(bytes(container.data(container.blocks[0])), changes))

    assert_paths_or_refusal(
        avro_container(json.loads(container.schema), [(container.records, stored)], codec)
    )


@settings(max_examples=300)
@given(st.integers(0, 1), st.integers(0, 1000), json_values)
def test_damaged_schemas_give_paths_or_a_refusal(which, choice, value):
    container = open_container(samples("null")[which])
    blocks = [(container.records, bytes(container.data(container.blocks[0])))]

    assert_paths_or_refusal(
        avro_container(with_one_value_replaced(container.schema, choice, value), blocks, "null")
    )


@settings(max_examples=300)
@given(st.integers(0, 1000), json_values)
def test_metadata_of_the_wrong_shape_gives_paths_or_a_refusal(choice, value):
    assert_paths_or_refusal(json.dumps(with_one_value_replaced(samples("null")[2], choice, value)).encode())
