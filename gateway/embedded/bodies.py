"""The shapes of request bodies."""

from typing import Annotated, Any, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.embedded.errors import BodyTooLarge, as_bad_request
from gateway.embedded.metadata import Document
from gateway.embedded.names import checked_name, checked_namespace
from lifecycle.names import TableName

# Parsing costs by the object and holds the interpreter meanwhile. A plain column takes one.
MAX_CONTAINERS = 200_000


class Body(BaseModel):
    """A request body, with strict types and hyphenated keys."""

    model_config = ConfigDict(strict=True, alias_generator=lambda name: name.strip("_").replace("_", "-"))

    @classmethod
    def read(cls, content: bytes) -> Self:
        """Parse and validate a body. Raise a 400 if it is malformed, or a 413 if it has too many parts."""
        if content.count(b"{") + content.count(b"[") > MAX_CONTAINERS:
            raise BodyTooLarge(
                f"A request may open at most {MAX_CONTAINERS:,} objects and arrays. Send less at a time."
            )
        with as_bad_request("Malformed request"):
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
        """Return the table's name, or raise a 400 if the catalog does not take it."""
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
        """Return whether this commit completes a staged create."""
        return any(requirement.get("type") == "assert-create" for requirement in self.requirements)


class NamedCommit(Commit):
    identifier: Identifier


class CommitTransaction(Body):
    table_changes: list[NamedCommit]
