"""Counting and editing JSON without parsing it agrees with parsing it."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.catalog import raw_json
from lifecycle.errors import BadInput

TEXTS = st.text('\\",[{aé', max_size=6)
VALUES = st.recursive(
    st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8
)


def punctuation_of(value):
    if not isinstance(value, list | dict):
        return 0
    return max(len(value), 1) + sum(map(punctuation_of, value.values() if isinstance(value, dict) else value))


@settings(max_examples=60)
@given(VALUES, st.integers(1, 5))
def test_values_are_counted_exactly_wherever_a_chunk_ends(value, chunk_bytes):
    text, count = json.dumps(value).encode(), punctuation_of(value)
    with patch.object(raw_json, "_CHUNK_BYTES", chunk_bytes):
        raw_json.require_few_values(text, count)
        with pytest.raises(BadInput):
            raw_json.require_few_values(text, count - 1)


def test_an_edit_leaves_all_else_as_it_was_spelt():
    text = b'{"n":123456789012345678901234567890,"f":1.50,"p":{"a":1},"q":null}'

    edited = raw_json.merge_patch(text, {"p": {"b": "2"}, "q": {"c": "3"}})

    assert edited == b'{"n":123456789012345678901234567890,"f":1.50,"p":{"a":1,"b":"2"},"q":{"c":"3"}}'
    with pytest.raises(BadInput, match="limit of 3 keys"):
        raw_json.merge_patch(text, {}, 3)
