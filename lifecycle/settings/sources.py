"""Gathers raw settings from `icebin.toml` and `ICEBIN_*` variables.

Only the standard library is used here, because every operator command reads settings and must start quickly.
"""

import io
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle.errors import BadInput

MAX_FILE_BYTES = 1 << 20
FILE_NAME = "icebin.toml"
_PREFIX = "ICEBIN_"

Key = tuple[str, ...]


@dataclass(frozen=True)
class RawSetting:
    """One setting as someone gave it, and where, for error messages."""

    value: Any
    origin: str
    from_environment: bool = False


def gather_settings(flags: Mapping[str, Any] | None = None) -> dict[Key, RawSetting]:
    """Return every setting that was given. Flags beat variables, which beat the file.

    A flag's key is dotted, as in `a.b`, and its value is None if it is absent.
    """
    from_flags = {
        tuple(key.split(".")): RawSetting(value, "the command line")
        for key, value in (flags or {}).items()
        if value is not None
    }
    outer = _from_environment() | from_flags
    return _from_file(_settings_file(home_of(outer))) | outer


def home_of(given: Mapping[Key, RawSetting]) -> Path:
    """Return the absolute path of Icebin's home folder."""
    home = given.get(("home",))
    return Path(os.path.expanduser(str(home.value) if home else "~/.icebin")).absolute()


def _from_environment() -> dict[Key, RawSetting]:
    return {
        _key(*name.removeprefix(_PREFIX).split("__")): RawSetting(value.strip(), name, from_environment=True)
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and _is_setting(name, value)
    }


def _is_setting(name: str, value: str) -> bool:
    # Kubernetes sets this in every pod of a namespace that has a service named icebin.
    is_service_link = name == "ICEBIN_PORT" and value.startswith("tcp://")
    return bool(value.strip()) and name != "ICEBIN_CONFIG" and not is_service_link


def variable_for(name: str) -> str:
    """Return the environment variable of a setting such as `storage.roots`."""
    return _PREFIX + name.replace(".", "__").upper()


def _settings_file(home: Path) -> Path | None:
    if named := os.environ.get("ICEBIN_CONFIG"):
        return Path(named)
    return next((path for path in (Path(FILE_NAME), home / FILE_NAME) if os.path.exists(path)), None)


def _from_file(path: Path | None) -> dict[Key, RawSetting]:
    if path is None:
        return {}
    try:
        document = tomllib.loads(_read(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None
    given: dict[Key, RawSetting] = {}
    for key, value in _flatten(document):
        if key in given:
            raise BadInput(f"{path} sets {'.'.join(key)} twice. Remove one of them.")
        given[key] = RawSetting(value, str(path))
    return given


def _read(path: Path) -> str:
    """Return the file's text. It may have any line ends, and be in UTF-16, which PowerShell's `>` writes."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than the limit of 1 MiB.")
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


def _flatten(table: Mapping[str, Any], *outer: str) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, *outer, name)
        else:
            yield _key(*outer, name), value


def _key(*names: str) -> Key:
    key = tuple(map(normalize_name, names))
    return ("upstream", "url") if key == ("upstream",) else key


def normalize_name(name: str) -> str:
    return name.lower().replace("-", "_")
