"""Real tables, written by PyIceberg."""

from pathlib import Path

import pyarrow as pa


def write_table(catalog, name, rows=3, **options):
    identifier = tuple(name.split(".")) if isinstance(name, str) else name
    catalog.create_namespace_if_not_exists(identifier[:-1])
    data = pa.table({"id": list(range(rows))})
    table = catalog.create_table(identifier, data.schema, **options)
    table.append(data)
    return table


def ids_in(catalog, name):
    return sorted(catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


def local(location):
    return Path(location.removeprefix("file://"))


def files_of(table):
    return {path for path in local(table.location()).rglob("*") if path.is_file()}
