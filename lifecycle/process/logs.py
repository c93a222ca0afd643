"""Sets up logging for the long-running processes: one line a record, as text or JSON."""

import json
import logging
import warnings
from contextvars import ContextVar
from datetime import UTC, datetime

from lifecycle.ledger.audit import timestamp
from lifecycle.settings.model import LogSettings
from lifecycle.text.formatting import escape_unprintable

# What the present thread or task is working on.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
job_id: ContextVar[str | None] = ContextVar("job_id", default=None)


class _Text(logging.Formatter):
    """Formats a record as one escaped line, so that a name cannot forge a line or steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {record.message}"
        return escape_unprintable(line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "job_id": job_id.get(),
            "deletion_id": getattr(record, "deletion_id", None),
            "action": getattr(record, "action", None),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})


def set_up_logging(settings: LogSettings) -> None:
    """Send all of this process's logging to standard error, in the configured format and level."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if settings.format == "json" else _Text())
    # The libraries stay at warnings whatever the level: below that, they print headers and credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("lifecycle", "workers", "gateway", "cli"):
        logging.getLogger(package).setLevel(settings.level.upper())
    # Celery's pool reports a killed process here, and keeps this logger's records from the root's handler.
    pool = logging.getLogger("multiprocessing")
    pool.handlers, pool.propagate = [handler], False
    logging.captureWarnings(True)
    # The warning is about pickled messages, and only JSON is accepted.
    warnings.filterwarnings("ignore", message="You're running the worker with superuser privileges")
