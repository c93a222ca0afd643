"""The kinds of value that settings have, and how each is read."""

import json
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from lifecycle.durations import parse_duration
from lifecycle.errors import BadInput
from lifecycle.locations import as_directory


def _duration(value: Any) -> timedelta:
    try:
        return value if isinstance(value, timedelta) else parse_duration(str(value))
    except BadInput as error:
        raise ValueError(str(error)) from None


def _list(value: Any) -> Any:
    """A variable holds a list as JSON or with commas between."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be a URL that starts with http:// or https://")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("the URL must hold no credentials, query or fragment")
    return url.rstrip("/")


def _directory(url: str) -> str:
    directory = as_directory(url)
    if not url or not directory.startswith(("/", "s3://")):
        raise ValueError(f"{url!r} is neither an absolute path, a file:// URL nor an s3:// URL")
    return directory


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Interval = Annotated[Duration, Field(gt=timedelta(0))]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Directory = Annotated[str, AfterValidator(_directory)]
Listed = BeforeValidator(_list)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
