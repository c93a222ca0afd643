"""Statistics files and encryption keys: lists in the metadata that a catalog stores and never looks into.

They bypass PyIceberg, which has no model for keys and rejects every kind of statistics blob but two.
"""

from typing import Any, NamedTuple

from pydantic import ConfigDict

from gateway.embedded.bodies import Body
from gateway.embedded.metadata import Document


class _Entry(Body):
    model_config = ConfigDict(extra="allow")


class _Blob(_Entry):
    type: str
    snapshot_id: int
    sequence_number: int
    fields: list[int]


class _PartitionStatistics(_Entry):
    snapshot_id: int
    statistics_path: str
    file_size_in_bytes: int


class _Statistics(_PartitionStatistics):
    file_footer_size_in_bytes: int
    blob_metadata: list[_Blob]


class _EncryptionKey(_Entry):
    key_id: str
    encrypted_key_metadata: str


class _Kind(NamedTuple):
    list_name: str
    key: str
    set_action: str
    remove_action: str
    shape: type[_Entry]

    def without(self, document: Document, keys: list[Any]) -> list[Document]:
        return [entry for entry in document.get(self.list_name) or () if entry[self.key] not in keys]


_STATISTICS = (
    _Kind("statistics", "snapshot-id", "set-statistics", "remove-statistics", _Statistics),
    _Kind(
        "partition-statistics",
        "snapshot-id",
        "set-partition-statistics",
        "remove-partition-statistics",
        _PartitionStatistics,
    ),
)
_KINDS = (
    *_STATISTICS,
    _Kind("encryption-keys", "key-id", "add-encryption-key", "remove-encryption-key", _EncryptionKey),
)

ATTACHMENT_LISTS = frozenset(kind.list_name for kind in _KINDS)
ATTACHMENT_ACTIONS = tuple(action for kind in _KINDS for action in (kind.set_action, kind.remove_action))


def with_attachments(document: Document, updates: list[Document]) -> Document:
    """The document after those of the updates that bear on these lists."""
    document = dict(document)
    for update in updates:
        for kind in _KINDS:
            if update["action"] == kind.set_action:
                # The update names its payload after the action: "set-statistics" carries "statistics".
                entry = kind.shape.model_validate(update[kind.set_action.partition("-")[2]])
                dumped = entry.model_dump(by_alias=True)
                document[kind.list_name] = [*kind.without(document, [dumped[kind.key]]), dumped]
            elif update["action"] == kind.remove_action and document.get(kind.list_name):
                document[kind.list_name] = kind.without(document, [update[kind.key]])
        if update["action"] == "remove-snapshots":
            for kind in _STATISTICS:
                if document.get(kind.list_name):
                    document[kind.list_name] = kind.without(document, update["snapshot-ids"])
    return document
