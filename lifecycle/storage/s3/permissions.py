"""Finding out whether a bucket would refuse deletes, without deleting anything.

S3 checks the caller's rights before it looks for an object, so deleting a made-up key tells.
"""

import posixpath
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle.storage.interface import Undeletable
from lifecycle.storage.s3 import keys
from lifecycle.storage.s3.deletes import KEYS_PER_REQUEST, Deleter, Target

_DENIED = ("AccessDenied", "AllAccessDisabled", "Forbidden", "403", "MethodNotAllowed", "NotImplemented")
# These object to the made-up key or version, and say nothing about real ones.
_INCONCLUSIVE = ("InvalidArgument", "InvalidVersionId", "KeyTooLongError", "XMinioInvalidObjectName")
# The id of an object stored while versioning was off. Every server takes it, and it adds no delete marker.
_NULL_VERSION = "null"


@dataclass(frozen=True)
class DeleteProbe:
    deleter: Deleter
    # The keys that are to be deleted.
    wanted: Sequence[str]

    def check_objects(self) -> None:
        """Check the right to delete from a bucket without versioning."""
        self._require("s3:DeleteObject", [Target(key) for key in self._made_up_keys()])

    def check_versions(self) -> None:
        """Check the right to delete versions."""
        targets = [Target(key, _NULL_VERSION) for key in self._made_up_keys()]
        self._require("s3:DeleteObject and s3:DeleteObjectVersion", targets)

    def check_delete_markers(self) -> None:
        """Check the right to hide objects of a versioned bucket, as far as that can be done without a trace.

        A plain delete of a made-up key would leave a marker. So if versions may not be deleted, the keys are
        made too long to have one. A server that checks their length first leaves the question open.
        """
        try:
            self.check_versions()
        except Undeletable:
            self._require("s3:DeleteObject", [Target(keys.too_long(key)) for key in self._made_up_keys()])

    def _made_up_keys(self) -> list[str]:
        """Make a key for each directory and file extension, by which policies tell objects apart."""
        kinds = sorted({(key[: key.rfind("/") + 1], posixpath.splitext(key)[1]) for key in self.wanted})
        step, name = len(kinds) // KEYS_PER_REQUEST + 1, f"icebin-probe-{uuid.uuid4().hex}"
        return [f"{directory}{name}{extension}" for directory, extension in kinds[::step]]

    def _require(self, rights: str, targets: list[Target]) -> None:
        """Raise `Undeletable` for a denial, and any other failure as it came, since it may pass."""
        refused = self.deleter.refusals([target for target in targets if keys.fits_xml(target.key)])
        for key, refusal in refused:
            if refusal.code in _DENIED:
                directory = keys.join(self.deleter.bucket, key[: key.rfind("/") + 1])
                raise Undeletable(
                    f"Icebin may not delete in {directory}: {refusal.code} ({refusal.reason}).",
                    f"Allow {rights} there.",
                )
        for _, refusal in refused:
            if refusal.code not in _INCONCLUSIVE:
                raise refusal
