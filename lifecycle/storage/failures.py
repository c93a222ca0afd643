"""One error for a batch in which several deletes may have failed."""

from collections.abc import Sequence

from lifecycle.storage.interface import Locked, StorageError

_NAMED = 3


def raise_if_any(failures: Sequence[StorageError]) -> None:
    """A lock comes first and decides the kind, since no further attempt could finish the batch."""
    if not failures:
        return
    ordered = sorted(failures, key=lambda failure: not isinstance(failure, Locked))
    message = " ".join(str(failure) for failure in ordered[:_NAMED])
    if len(ordered) > _NAMED:
        message += f" {len(ordered) - _NAMED:,} more failed too."
    raise (Locked if isinstance(ordered[0], Locked) else StorageError)(message)
