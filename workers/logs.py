"""Logging for the long-running processes."""

import logging
import warnings


class _OneLine(logging.Formatter):
    """A table's name must not be able to forge a line of the log, or steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("lifecycle", "workers", "gateway"):
        logging.getLogger(package).setLevel(logging.INFO)
    # The warning is about pickled messages, and only JSON is accepted.
    warnings.filterwarnings("ignore", message="You're running the worker with superuser privileges")
