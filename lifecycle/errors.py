"""The ways a request to Icebin can go wrong. Each message is written for the person who will read it."""


class IcebinError(Exception):
    """The base of Icebin's errors. `code` is for programs and never changes; the message may."""

    code = "failed"
    # Set when the change that was asked for may have been made all the same, or may yet be.
    unsettled = False

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class BadInput(IcebinError):
    """The request is malformed or ambiguous."""

    code = "bad-input"


class NotFound(IcebinError):
    """What the request names does not exist, or the caller may not see it."""

    code = "not-found"


class Refused(IcebinError):
    """The request makes sense, but the state of things does not allow it."""

    code = "refused"


class Unavailable(IcebinError):
    """Something that Icebin depends on did not answer. The same request may work later."""

    code = "unavailable"
