"""The errors that the parsers of Iceberg's files raise."""


class Unreadable(Exception):
    """What the file names cannot be known for sure. The message is a clause; the caller names the file."""


class EmptyFile(Unreadable):
    """The file has no bytes, or is a placeholder that names no other file. There is nothing to repair."""
