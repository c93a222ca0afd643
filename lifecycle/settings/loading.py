"""Turns what was given into checked settings, or into an error that says which setting is wrong and where."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from lifecycle.errors import BadInput
from lifecycle.settings.field_types import Section
from lifecycle.settings.model import Settings
from lifecycle.settings.sources import Key, RawSetting, gather_settings, home_of, variable_for


def load_settings(flags: Mapping[str, Any] | None = None) -> Settings:
    """Gather the settings from flags, variables and the file, and check them."""
    given = gather_settings(flags)
    known = set(setting_keys())
    tree: dict[str, Any] = {}
    for key, setting in given.items():
        if key not in known:
            _refuse_unknown(key, setting, known)
            continue
        section = tree
        for name in key[:-1]:
            section = section.setdefault(name, {})
        section[key[-1]] = setting.value
    try:
        return Settings.model_validate(tree | {"home": home_of(given)})
    except ValidationError as error:
        problem = error.errors()[0]
        path = tuple(map(str, problem["loc"]))
        origin = next((s.origin for key, s in given.items() if key == path[: len(key)]), "the settings")
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise BadInput(f"Bad setting {'.'.join(path)} in {origin}: {cause}.") from None


def setting_keys(section: type[BaseModel] = Settings) -> Iterator[Key]:
    """Yield the key of every setting in a section and in the sections below it."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from ((name, *key) for key in setting_keys(type(field.default)))
        else:
            yield (name,)


def _refuse_unknown(key: Key, setting: RawSetting, known: set[Key]) -> None:
    name = ".".join(key)
    alike = difflib.get_close_matches(name, [".".join(key) for key in known], n=1, cutoff=0.75)
    # Other software sets ICEBIN_ variables too: Kubernetes does, for a service of that name.
    if setting.from_environment and len(key) == 1 and not alike:
        return
    hint = (
        f" Did you mean {variable_for(alike[0]) if setting.from_environment else alike[0]}?" if alike else ""
    )
    raise BadInput(f"Unknown setting {name!r} in {setting.origin}.{hint}")
