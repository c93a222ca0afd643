"""The fields of a JSON object, each of the type that it must have. Null counts as absent."""

from typing import Any, TypeVar

from lifecycle.iceberg.errors import Unreadable

_KINDS = {str: "a string", int: "an integer", list: "an array", dict: "an object"}

T = TypeVar("T")


def optional(parent: dict[str, Any], key: str, kind: type[T]) -> T | None:
    value = parent.get(key)
    if value is None or type(value) is kind:
        return value
    raise Unreadable(f'its "{key}" is not {_KINDS[kind]}')


def required(parent: dict[str, Any], key: str, kind: type[T]) -> T:
    value = optional(parent, key, kind)
    if value is None:
        raise Unreadable(f'it lacks a "{key}"')
    return value


def path(parent: dict[str, Any], key: str) -> str:
    value = parent.get(key)
    if type(value) is str and value:
        return value
    required(parent, key, str)
    raise Unreadable(f'its "{key}" is empty')


def array(parent: dict[str, Any], key: str, kind: type[T]) -> list[T]:
    items = optional(parent, key, list) or []
    if not set(map(type, items)) <= {kind}:
        raise Unreadable(f'an item of its "{key}" is not {_KINDS[kind]}')
    return items
