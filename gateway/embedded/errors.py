"""The REST protocol's errors. Java clients pick their exception by `type`, so those names are fixed."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from gateway.asgi import Answer, json_answer
from lifecycle.names import Namespace, TableName, dotted


class CatalogError(Exception):
    """An error that is answered with its `status` and `type`."""

    status = 500
    type = "InternalServerError"

    def answer(self) -> Answer:
        message = str(self).encode(errors="replace").decode()  # a path on disk need not be valid Unicode
        return json_answer(
            self.status, {"error": {"message": message, "type": self.type, "code": self.status}}
        )


class BadRequest(CatalogError):
    status = 400
    type = "BadRequestException"


class NoSuchNamespace(CatalogError):
    status = 404
    type = "NoSuchNamespaceException"

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(f"Namespace does not exist: {dotted(namespace)}")


class NoSuchTable(CatalogError):
    status = 404
    type = "NoSuchTableException"

    def __init__(self, table: TableName) -> None:
        super().__init__(f"Table does not exist: {table}")


class NoSuchView(CatalogError):
    status = 404
    type = "NoSuchViewException"


class NoSuchRoute(CatalogError):
    status = 404
    type = "NoSuchRouteException"


class MissingMetadata(CatalogError):
    status = 404
    type = "NotFoundException"


class MethodNotAllowed(CatalogError):
    status = 405
    type = "MethodNotAllowedException"


class Unsupported(CatalogError):
    status = 406
    type = "UnsupportedOperationException"


class AlreadyExists(CatalogError):
    status = 409
    type = "AlreadyExistsException"


class NamespaceNotEmpty(CatalogError):
    status = 409
    type = "NamespaceNotEmptyException"


class CommitFailed(CatalogError):
    """A commit that changed nothing. The client may load the table and try again."""

    status = 409
    type = "CommitFailedException"


class BodyTooLarge(CatalogError):
    status = 413
    type = "RequestTooLargeException"


class UnprocessableEntity(CatalogError):
    status = 422
    type = "UnprocessableEntityException"


class UnreadableMetadata(CatalogError):
    """A metadata file that exists but cannot be served. Asking again will not help."""


class StorageUnavailable(CatalogError):
    status = 503
    type = "ServiceUnavailableException"


@contextmanager
def as_bad_request(what: str) -> Iterator[None]:
    """Turn any failure into a 400. Use it only round code with no I/O, where only the input can be at fault.

    PyIceberg rejects bad input with whatever comes: KeyError, TypeError, StopIteration and more.
    """
    try:
        yield
    except CatalogError:
        raise
    except ValidationError as error:
        # Pydantic's own text quotes the input, and properties can hold secrets.
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise BadRequest(f"{what}: {place}: {first['msg']}") from None
    except KeyError as error:
        raise BadRequest(f"{what}: {error} is missing") from None
    except Exception as error:
        raise BadRequest(f"{what}: {str(error) or type(error).__name__}") from None
