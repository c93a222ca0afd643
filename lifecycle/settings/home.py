"""The files in ICEBIN_HOME by which a command finds the local server."""

import os
from pathlib import Path

ADDRESS = "address"
ADMIN_TOKEN = "admin-token"


def read_home_file(home: Path, name: str) -> str | None:
    try:
        return (home / name).read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except OSError:
        return None


def write_home_file(home: Path, name: str, text: str) -> None:
    """Readable by its owner alone, and never seen half-written."""
    draft = home / f".{name}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text + "\n")
    draft.replace(home / name)
