"""Whether this gateway can do its work."""

from collections.abc import Callable
from contextlib import suppress

from gateway.asgi import Answer, json_answer
from lifecycle.errors import IcebinError
from lifecycle.upstream.http import UpstreamRefused
from workers.runtime import Runtime

ALIVE = json_answer(200, {"status": "ok"})


def readiness(runtime: Runtime) -> Answer:
    def upstream() -> None:
        # A refusal is an answer, and clients bring their own credentials and warehouses.
        with suppress(UpstreamRefused):
            runtime.upstream.prefix_of(next(iter(runtime.settings.upstream.warehouses), None))

    checks = {"ledger": _outcome(runtime.ledger.revision), "upstream": _outcome(upstream)}
    ready = all(outcome == "ok" for outcome in checks.values())
    return json_answer(200 if ready else 503, {"status": "ok" if ready else "unavailable", "checks": checks})


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except IcebinError as error:
        return str(error)
    return "ok"
