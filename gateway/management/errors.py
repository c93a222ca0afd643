"""Gives every error of the management API one shape and one status."""

import orjson
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from gateway.asgi import Answer, json_answer
from lifecycle.access.roles import Forbidden, Unauthorized
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused, Unavailable
from lifecycle.idempotency.attempts import InFlight, KeyReused, Refusal, ReplayedRefusal
from lifecycle.text.scope_filter import ERROR_FIELD, is_about_other_tables
from lifecycle.upstream.http import UpstreamRefused

_GONE = ("expired", "purging", "purged")


def refusal_for(error: Exception) -> Refusal:
    """Return the answer to an error as it is stored under an idempotency key."""
    said = orjson.loads(answer_for(error).body)["error"]
    return Refusal(said["code"], said["type"], said["message"])


def answer_for(error: Exception) -> Answer:
    """Build the answer to an error. One that is not Icebin's own or FastAPI's is taken for storage's."""
    match error:
        case ReplayedRefusal():
            return error_answer(error.status, error.code, error)
        case KeyReused():
            return error_answer(422, error.code, error)
        case InFlight():
            return error_answer(503, error.code, error, (b"retry-after", b"%d" % error.retry_after))
        case RequestValidationError():
            problem = error.errors()[0]
            if problem["loc"] == ("body",) and isinstance(problem.get("input"), bytes):
                return error_answer(400, BadInput.code, "Send the body with Content-Type: application/json.")
            where = ".".join(map(str, problem["loc"]))
            return error_answer(400, BadInput.code, f"Bad request at {where}: {problem['msg']}.")
        case HTTPException():
            return error_answer(
                error.status_code, "bad-route" if error.status_code > 400 else BadInput.code, error.detail
            )
        case Unauthorized():
            return error_answer(401, error.code, error, (b"www-authenticate", b"Bearer"))
        case Forbidden():
            return error_answer(403, error.code, error)
        case BadInput():
            return error_answer(400, error.code, error)
        case NotFound():
            return error_answer(404, error.code, error)
        case Refused():
            return error_answer(410 if error.code in _GONE else 409, error.code, error)
        case UpstreamRefused() if error.status in (401, 403):
            message = f"{error}. Check the setting upstream.token or upstream.credential."
            return error_answer(502, error.code, message, quoting=error)
        case Unavailable():
            return error_answer(503, error.code, error)
        case IcebinError():
            return error_answer(502, error.code, error)
    return error_answer(503, "storage", error)


def error_answer(
    status: int, code: str, message: object, *headers: tuple[bytes, bytes], quoting: Exception | None = None
) -> Answer:
    text = str(message).encode(errors="replace").decode()
    error = {"message": text, "type": code, "code": status}
    if isinstance(message, IcebinError) and message.unsettled:
        error["unsettled"] = True
    if is_about_other_tables(message if isinstance(message, Exception) else quoting):
        error[ERROR_FIELD] = True
    return json_answer(status, {"error": error}, list(headers))
