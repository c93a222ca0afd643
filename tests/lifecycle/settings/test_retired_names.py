"""Released helpers for the settings file still work, though Icebin does without them."""

import io
from importlib import import_module

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_keys_with_lines_finds_each_key_and_an_array_of_tables_once():
    lines = ["port = 1", "[ 'Jobs' ] # x", "a.b = [", '"c"]', "[[s.roots]]", "url = 1", "[[s.roots]]"]
    found = import_module("lifecycle.settings.toml_lines").keys_with_lines("\r\n".join(lines))
    assert list(found) == [(("port",), 1), (("Jobs", "a", "b"), 3), (("s", "roots"), 5)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_text_decodes_what_editors_write(encoding):
    raw = io.BytesIO("é = 1\r\n".encode(encoding))
    assert import_module("lifecycle.settings.decoding").as_text(raw).read() == "é = 1\n"
