"""The shapes of request bodies, and the 400 that any other shape gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gateway.embedded.errors import BadRequest, CatalogError
from gateway.embedded.metadata_files import Document
from gateway.embedded.naming import checked_name, checked_namespace
from lifecycle.names import TableName


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn any failure into a 400. Only for code that does no I/O, where the input alone can be at fault.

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


class Body(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=lambda name: name.strip("_").replace("_", "-"))

    @classmethod
    def read(cls, content: bytes) -> Self:
        with refusing("Malformed request"):
            return cls.model_validate(orjson.loads(content))

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


Properties = Annotated[dict[str, str], Field(default_factory=dict)]


class Identifier(Body):
    namespace: list[str]
    name: str

    def checked(self) -> TableName:
        return TableName(checked_namespace(self.namespace), checked_name(self.name))


class CreateNamespace(Body):
    namespace: list[str]
    properties: Properties


class ChangeProperties(Body):
    updates: Properties
    removals: list[str] = Field(default_factory=list)


class CreateTable(Body):
    name: str
    location: str = ""
    schema_: Document
    partition_spec: Document = Field(default_factory=dict)
    write_order: Document = Field(default_factory=dict)
    stage_create: bool = False
    properties: Properties


class RegisterTable(Body):
    name: str
    metadata_location: str
    overwrite: bool = False


class RenameTable(Body):
    source: Identifier
    destination: Identifier


class Commit(Body):
    requirements: list[Document]
    updates: list[Document]

    @property
    def creates(self) -> bool:
        return any(requirement.get("type") == "assert-create" for requirement in self.requirements)


class NamedCommit(Commit):
    identifier: Identifier


class Transaction(Body):
    table_changes: list[NamedCommit]
