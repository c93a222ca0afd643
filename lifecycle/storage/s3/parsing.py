"""Short cuts past botocore's parser, which takes longer over a listing than the server does."""

from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree


def timestamp(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from botocore.utils import parse_timestamp

        moment = parse_timestamp(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_contents(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Takes the objects out of a listing. botocore parses the rest, and the whole of any unusual answer."""
    if response_dict["status_code"] != 200:
        return
    try:
        root = ElementTree.fromstring(response_dict["body"])
        namespace = root.tag[: root.tag.find("}") + 1]
        contents, key, size, modified = (
            namespace + name for name in ("Contents", "Key", "Size", "LastModified")
        )
        objects = [
            {
                "Key": _text(item, key),
                "Size": int(_text(item, size)),
                "LastModified": timestamp(_text(item, modified)),
            }
            for item in root.findall(contents)
        ]
    except (ElementTree.ParseError, ValueError):
        return
    if objects:
        root[:] = [element for element in root if element.tag != contents]
        response_dict["body"] = ElementTree.tostring(root)
        customized_response_dict["Contents"] = objects


def _text(item: ElementTree.Element, tag: str) -> str:
    if text := item.findtext(tag):
        return text
    raise ValueError(tag)
