"""Kombu's filesystem transport, made safe against half-written messages and a folder that is deleted."""

import json
import os
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem


class Channel(filesystem.Channel):
    """A channel that keeps each message in a file, which gets its name only once it is complete."""

    # Bindings stay in memory, so there is no control folder to lose.
    supports_fanout = False

    def get_table(self, exchange: str) -> Any:
        return self.state.exchanges[exchange]["table"]

    def oldest(self, queue: str) -> str | None:
        """Return the name of the file that holds the queue's next message."""
        return min(self._messages(queue), default=None)

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        folder = Path(self.data_folder_out)
        folder.mkdir(mode=0o700, exist_ok=True)
        draft = folder / f"{time.time_ns()}_{uuid.uuid4().hex}"
        try:
            draft.write_text(json.dumps(payload))
            draft.rename(f"{draft}.{queue}.msg")
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for name in sorted(self._messages(queue)):
            message = Path(self.data_folder_in, name)
            try:
                content = message.read_text()
                message.unlink()
                return json.loads(content)
            except (FileNotFoundError, ValueError):
                continue  # Another worker took it, or a power cut emptied it. The sweep sends it again.
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _messages(self, queue: str) -> list[str]:
        try:
            return [name for name in os.listdir(self.data_folder_in) if name.endswith(f".{queue}.msg")]
        except FileNotFoundError:
            return []


class Transport(filesystem.Transport):
    Channel = Channel
