"""Turns errors into answers of the REST protocol's shape.

Java goes by the body's code and type, and PyIceberg by the status.
"""

import logging
from dataclasses import replace

import orjson

from gateway.asgi import Answer, Headers, TooLarge, json_answer
from gateway.catalog import large_json
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused, Unavailable
from lifecycle.idempotency.attempts import InDoubt, InFlight, KeyReused, Refusal, ReplayedRefusal
from lifecycle.names import Kind
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

log = logging.getLogger(__name__)

_RELAYED_HEADERS = ("www-authenticate", "proxy-authenticate", "retry-after")


class CatalogError(IcebinError):
    """An error that states the status and the type with which it is answered."""

    def __init__(self, status: int, error_type: str, message: str) -> None:
        super().__init__(message)
        self.status, self.type = status, error_type


class BodyBudgetExceeded(IcebinError):
    """The gateway has no room for this body just now."""

    code = "busy"


def no_such(kind: Kind, name: object) -> CatalogError:
    """Build the 404 for a table, view or namespace that does not exist, or must seem not to."""
    return CatalogError(404, f"NoSuch{kind.title()}Exception", f"{kind.title()} does not exist: {name}")


def unsupported(message: str) -> CatalogError:
    """Build the 406 for a request that Icebin does not pass on."""
    return CatalogError(406, "UnsupportedOperationException", message)


def answer_for(error: Exception, kind: Kind) -> Answer | None:
    """Build the answer to an error, or return None for one that nobody foresaw."""
    match error:
        case CatalogError():
            return error_answer(error.status, error.type, error)
        case ReplayedRefusal():
            return error_answer(error.status, error.code, error)
        case KeyReused():
            # Unlike a 400 or a 409, this makes no client delete the files of a commit.
            return error_answer(422, "IdempotencyKeyReusedException", error)
        case InFlight():
            answer = error_answer(503, "ServiceUnavailableException", error)
            return replace(answer, headers=[*answer.headers, (b"retry-after", b"%d" % error.retry_after)])
        case BodyBudgetExceeded():
            # After a 503 a client could not tell that its commit was never sent on.
            answer = error_answer(429, "TooManyRequestsException", error)
            return replace(answer, headers=[*answer.headers, (b"retry-after", b"1")])
        case InDoubt():
            return error_answer(502, "CommitStateUnknownException", error)
        case UpstreamRefused() if error.type:
            return Answer(error.status, _headers_of(error, "content-type", *_RELAYED_HEADERS), error.body)
        case UpstreamRefused():
            answer = error_answer(error.status, "RESTException", error)
            return replace(answer, headers=answer.headers + _headers_of(error, *_RELAYED_HEADERS))
        case UpstreamDown() if error.sent:
            # Never a 4xx: on a definite failure, a client deletes the files of the commit that it sent.
            return error_answer(504 if error.timed_out else 502, "ServiceFailureException", error)
        case Unavailable():
            return error_answer(503, "ServiceUnavailableException", error)
        case TooLarge():
            return error_answer(413, "BadRequestException", error)
        case BadInput():
            return error_answer(400, "BadRequestException", error)
        case NotFound():
            return error_answer(404, f"NoSuch{kind.title()}Exception", error)
        case Refused(code="cannot-rename"):
            return error_answer(406, "UnsupportedOperationException", error)
        case Refused(code="held" | "minimum" | "protected" | "locked"):
            return error_answer(403, "ForbiddenException", error)
        case Refused(code="not-empty"):
            return error_answer(409, "NamespaceNotEmptyException", error)
        case Refused():
            return error_answer(409, "AlreadyExistsException", error)
    return None


def internal_error_answer(error: Exception) -> Answer:
    """Log an error that nobody foresaw, and build its 500."""
    log.error("A catalog request failed unexpectedly.", exc_info=error)
    return error_answer(500, "ServiceFailureException", "Icebin failed. Its log has the cause.")


def refusal_in(answer: Answer | None) -> Refusal:
    """Return what may be stored of a refusal: its status and its type, but not its message."""
    if answer is None:
        return Refusal(500, "ServiceFailureException")
    try:
        error_type = (
            str(orjson.loads(answer.body)["error"]["type"]) if large_json.is_small(answer.body) else ""
        )
    except (ValueError, TypeError, KeyError):
        error_type = ""
    return Refusal(answer.status, error_type[:100] if error_type.isidentifier() else "RESTException")


def error_answer(status: int, error_type: str, message: object) -> Answer:
    text = str(message).encode(errors="replace").decode()
    return json_answer(status, {"error": {"message": text, "type": error_type, "code": status}})


def _headers_of(refusal: UpstreamRefused, *names: str) -> Headers:
    """Copy these headers of the upstream's answer. One that is repeated, as challenges are, stays so."""
    pairs = ((name.lower(), value) for name, value in refusal.headers.items())
    return [(name.encode(), value.encode("latin-1")) for name, value in pairs if name in names]
