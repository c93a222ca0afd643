"""The routes of the REST protocol that the catalog serves. Each handler blocks, and runs in a thread."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import orjson

from gateway.asgi import JSON_HEADERS, Answer, json_answer
from gateway.embedded import bodies
from gateway.embedded.database import Database, Namespaces, Page, Pointers
from gateway.embedded.errors import BadRequest, NoSuchView, Unsupported
from gateway.embedded.metadata import Metadata, MetadataFiles, without_unreferenced_snapshots
from gateway.embedded.names import SEPARATOR, checked_name, checked_namespace, default_namespace_location
from gateway.embedded.routing import Handler, Request, Router
from gateway.embedded.tables import Tables
from lifecycle.names import Namespace, TableName

_NAMESPACE = "namespaces/{namespace}"
_TABLE = _NAMESPACE + "/tables/{table}"
_VIEW = _NAMESPACE + "/views/{view}"
_NO_CONTENT = Answer(204, [])


def _no_such_view(request: Request) -> Answer:
    raise NoSuchView("View does not exist: this catalog has no views.")


def _views_unsupported(request: Request) -> Answer:
    raise Unsupported("This catalog has no views.")


_VIEW_ROUTES: dict[str, Handler] = {
    **{f"{method} {_VIEW}": _no_such_view for method in ("GET", "HEAD", "POST", "DELETE")},
    f"GET {_NAMESPACE}/views": _views_unsupported,
    f"POST {_NAMESPACE}/views": _views_unsupported,
    f"POST {_NAMESPACE}/register-view": _views_unsupported,
    "POST views/rename": _views_unsupported,
}


class Handlers:
    """The handlers of one catalog, with its database and storage."""

    def __init__(
        self, database: Path, warehouse: str, files: MetadataFiles, client_config: Mapping[str, str]
    ) -> None:
        self._database = Database(database)
        self._namespaces = Namespaces(self._database)
        self._pointers = Pointers(self._database, self._namespaces)
        self._tables = Tables(self._namespaces, self._pointers, files, warehouse)
        self._warehouse = warehouse
        self._client_config = dict(client_config)
        self._advertised: dict[str, Handler] = {
            "GET namespaces": self._list_namespaces,
            "POST namespaces": self._create_namespace,
            f"GET {_NAMESPACE}": self._load_namespace,
            f"HEAD {_NAMESPACE}": self._namespace_exists,
            f"DELETE {_NAMESPACE}": self._drop_namespace,
            f"POST {_NAMESPACE}/properties": self._change_properties,
            f"GET {_NAMESPACE}/tables": self._list_tables,
            f"POST {_NAMESPACE}/tables": self._create_table,
            f"POST {_NAMESPACE}/register": self._register_table,
            f"GET {_TABLE}": self._load_table,
            f"HEAD {_TABLE}": self._table_exists,
            f"POST {_TABLE}": self._commit_table,
            f"DELETE {_TABLE}": self._drop_table,
            f"POST {_TABLE}/unregister": self._unregister_table,
            f"POST {_TABLE}/metrics": self._report_metrics,
            "POST tables/rename": self._rename_table,
            "POST transactions/commit": self._commit_transaction,
        }

    def router(self) -> Router:
        return Router({"GET config": self._config, **self._advertised, **_VIEW_ROUTES})

    def _config(self, request: Request) -> Answer:
        self._database.connection()  # so that a database that cannot be used shows at the first request
        endpoints = [route.replace(" ", " /v1/{prefix}/") for route in self._advertised]
        return json_answer(200, {"defaults": {}, "overrides": {}, "endpoints": endpoints})

    def _list_namespaces(self, request: Request) -> Answer:
        parent, page = self._parent(request.query.get("parent", "")), Page.from_query(request.query)
        names, token = page.cut(self._namespaces.children(parent, page))
        return json_answer(200, {"namespaces": [[*parent, name] for name in names], "next-page-token": token})

    def _parent(self, text: str) -> Namespace:
        if not text:
            return ()
        literal = checked_namespace(text.split(SEPARATOR))
        # PyIceberg encodes this one parameter twice.
        decoded = tuple(unquote(text).split(SEPARATOR))
        return (
            decoded if not self._namespaces.exists(literal) and self._namespaces.exists(decoded) else literal
        )

    def _create_namespace(self, request: Request) -> Answer:
        body = bodies.CreateNamespace.read(request.body)
        namespace = checked_namespace(body.namespace)
        self._namespaces.create(namespace, body.properties)
        return self._namespace_answer(namespace, body.properties)

    def _load_namespace(self, request: Request) -> Answer:
        return self._namespace_answer(request.namespace, self._namespaces.properties(request.namespace))

    def _namespace_answer(self, namespace: Namespace, stored: dict[str, str]) -> Answer:
        """Answer with the stored properties, and a default `location` if they have none, as Trino needs.

        `default-properties` is not in the protocol. It tells Icebin what a restore must not store.
        """
        answer = {"namespace": namespace, "properties": stored}
        if not stored.get("location"):
            location = default_namespace_location(self._warehouse, namespace)
            answer |= {"properties": stored | {"location": location}, "default-properties": ["location"]}
        return json_answer(200, answer)

    def _namespace_exists(self, request: Request) -> Answer:
        self._namespaces.require(request.namespace)
        return _NO_CONTENT

    def _drop_namespace(self, request: Request) -> Answer:
        self._namespaces.drop(request.namespace)
        return _NO_CONTENT

    def _change_properties(self, request: Request) -> Answer:
        body = bodies.ChangeProperties.read(request.body)
        return json_answer(
            200, self._namespaces.change_properties(request.namespace, body.updates, body.removals)
        )

    def _list_tables(self, request: Request) -> Answer:
        namespace, page = request.namespace, Page.from_query(request.query)
        names, token = page.cut(self._pointers.names(namespace, page))
        identifiers = [{"namespace": namespace, "name": name} for name in names]
        return json_answer(200, {"identifiers": identifiers, "next-page-token": token})

    def _create_table(self, request: Request) -> Answer:
        body = bodies.CreateTable.read(request.body)
        table = TableName(request.namespace, checked_name(body.name))
        return self._table_answer(self._tables.create(table, body))

    def _register_table(self, request: Request) -> Answer:
        body = bodies.RegisterTable.read(request.body)
        table = TableName(request.namespace, checked_name(body.name))
        metadata = self._tables.register(table, body.metadata_location, overwrite=body.overwrite)
        return self._table_answer(metadata)

    def _load_table(self, request: Request) -> Answer:
        snapshots = request.query.get("snapshots", "all").lower()
        if snapshots not in ("all", "refs"):
            raise BadRequest("snapshots must be all or refs.")
        metadata = self._tables.load(request.table)
        if snapshots == "refs":
            metadata = without_unreferenced_snapshots(metadata)
        answer = self._table_answer(metadata)
        etag = dict(answer.headers)[b"etag"]
        known = request.headers.get(b"if-none-match", b"").split(b",")
        if {tag.strip().removeprefix(b"W/") for tag in known} & {etag, b"*"}:
            return Answer(304, [(b"etag", etag)])
        return answer

    def _table_exists(self, request: Request) -> Answer:
        self._pointers.require(request.table)
        return _NO_CONTENT

    def _commit_table(self, request: Request) -> Answer:
        table = request.table
        return self._table_answer(self._tables.commit({table: bodies.Commit.read(request.body)})[table])

    def _drop_table(self, request: Request) -> Answer:
        """Remove the table's pointer.

        `purgeRequested` is ignored: only Icebin's workers know which files are safe to delete.
        """
        self._pointers.remove(request.table)
        return _NO_CONTENT

    def _unregister_table(self, request: Request) -> Answer:
        return json_answer(200, _metadata_fields(self._tables.unregister(request.table)))

    def _report_metrics(self, request: Request) -> Answer:
        bodies.Body.read(request.body)
        return self._table_exists(request)

    def _rename_table(self, request: Request) -> Answer:
        body = bodies.RenameTable.read(request.body)
        self._pointers.rename(body.source.checked(), body.destination.checked())
        return _NO_CONTENT

    def _commit_transaction(self, request: Request) -> Answer:
        changes = bodies.CommitTransaction.read(request.body).table_changes
        commits = {change.identifier.checked(): change for change in changes}
        if len(commits) < len(changes):
            raise BadRequest("A transaction can change each table only once.")
        self._tables.commit(commits)
        return _NO_CONTENT

    def _table_answer(self, metadata: Metadata) -> Answer:
        body = orjson.dumps({**_metadata_fields(metadata), "config": self._client_config})
        return Answer(
            200, [*JSON_HEADERS, (b"etag", f'"{hashlib.sha256(body).hexdigest()[:32]}"'.encode())], body
        )


def _metadata_fields(metadata: Metadata) -> dict[str, object]:
    """Return an answer's metadata fields, with the stored bytes as they are."""
    location = {"metadata-location": metadata.location} if metadata.location else {}
    return {**location, "metadata": orjson.Fragment(metadata.text)}
