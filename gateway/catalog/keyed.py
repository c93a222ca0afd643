"""A forwarded mutation that carries a key: take the key, forward the request, and note what came of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from gateway.asgi import Answer
from gateway.catalog import drops, replays
from gateway.catalog.callers import attempt_of
from gateway.catalog.doubts import Fate, Inquiry
from gateway.catalog.errors import answer_for, refusal_in
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.durations import parse_duration
from lifecycle.errors import BadInput, IcebinError
from lifecycle.keys import Attempt, InDoubt, InFlight, Key
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.store import LedgerDown, Moment, utc_now
from lifecycle.settings.model import GatewaySettings
from lifecycle.upstream.http import UpstreamDown
from lifecycle.warehouses import normal_prefix
from workers.runtime import Runtime

log = logging.getLogger(__name__)
T = TypeVar("T")

LIFETIME = "idempotency-key-lifetime"
DROPS = (Action.DROP, Action.DROP_NAMESPACE)
MUTATIONS = frozenset(
    {
        *DROPS,
        *(Action.CREATE, Action.CREATE_NAMESPACE, Action.SET_PROPERTIES, Action.REGISTER, Action.UNREGISTER),
        *(Action.COMMIT, Action.TRANSACTION, Action.RENAME),
    }
)
# How long a request waits for the ledger before it goes on without its key.
LEDGER_SECONDS = 2.0
# Beyond the upstream's timeout, before an attempt is taken for dead.
_MARGIN = timedelta(seconds=2)


class Lifetimes:
    """What clients are promised, and in which warehouses the upstream promises it too."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._honouring: set[str] = set()

    def advertise(self, config: dict[str, Any]) -> None:
        """Drops are always Icebin's and the rest may be the upstream's, so the shorter time holds for all."""
        parts = [part for name in ("overrides", "defaults") if isinstance(part := config.get(name), dict)]
        prefix = normal_prefix(
            next((str(part["prefix"]) for part in parts if "prefix" in part), "").strip("/")
        )
        try:
            theirs = parse_duration(str(config.pop(LIFETIME, 0)))
        except BadInput:
            theirs = timedelta(0)
        (self._honouring.add if theirs else self._honouring.discard)(prefix)
        if self._settings.advertise_keys:
            own = self._settings.key_lifetime
            minutes, seconds = divmod(max(1, int(min(own, theirs or own).total_seconds())), 60)
            config[LIFETIME] = f"PT{60 * minutes + seconds}S" if seconds else f"PT{minutes}M"

    def is_icebins(self, request: Request) -> bool:
        """A staged create changes nothing, and simply runs again."""
        if request.route.prefix in self._honouring:
            return False
        staged = request.route.action is Action.CREATE and request.document().get("stage-create")
        return staged not in (True, "true")


class _Known(Exception):
    def __init__(self, first: Key) -> None:
        self.first = first


@dataclass
class KeyedMutation:
    runtime: Runtime
    request: Request
    key: str
    # Does with a request what the filter would do without a key.
    forward: Callable[[Request], Awaitable[Answer]]
    in_thread: Callable[..., Awaitable[Any]]

    def __post_init__(self) -> None:
        self._inquiry = Inquiry(drops.as_caller(self.runtime, self.request), self.request)
        self._patience = self.runtime.settings.upstream.timeout + _MARGIN
        # None if the ledger could not be told of it.
        self._attempt: Attempt | None = None

    async def answer(self) -> Answer:
        displaces = (
            self.request.route.action not in (Action.COMMIT, Action.TRANSACTION) and self._inquiry.displaced
        )
        mark = await self.in_thread(self._inquiry.mark) if displaces else None
        try:
            self._attempt, taken = await self._briefly(self._take, mark)
        except _Known as known:
            return await self._replay(known.first)
        except LedgerDown as outage:
            if displaces:
                raise
            log.warning("A request goes on without its Idempotency-Key. %s", outage)
            return await self._carry_out(None, doubted=False)
        if doubted := taken.version > 0:
            if await self.in_thread(self._inquiry.fate, taken.facts["mark"]) is Fate.LANDED:
                return await self._landed()
            if displaces and (mark is None or mark != taken.facts["mark"]):
                await self._let_go(forget=False)
                raise _in_doubt("its name no longer stands for the same table, so it was not sent again")
        return await self._carry_out(taken.facts["mark"], doubted=doubted)

    def _take(self, mark: str | None) -> tuple[Attempt, Key]:
        attempt = attempt_of(self.runtime, self.request, self.key)

        def decide(moment: Moment) -> ChangeSet:
            if (found := attempt.find(moment)) is None:
                return attempt.begin(None, moment.now, self._patience, mark=mark)
            if found.status:
                raise _Known(found)
            if found.is_busy(moment.now):
                raise InFlight(found, moment.now, found.busy_until)
            return attempt.begin(found, moment.now, self._patience)

        return attempt, self.runtime.ledger.transact(decide).one(Key)

    async def _carry_out(self, mark: str | None, *, doubted: bool) -> Answer:
        began = utc_now()
        try:
            answer = await self.forward(self.request)
            may_land = answer.status >= 500 or answer.status == 408
        except IcebinError as error:
            if (failure := answer_for(error, self.request.route.kind)) is None:
                raise
            answer, may_land = failure, isinstance(error, UpstreamDown) and error.sent
        if answer.ok:
            await self._succeed(answer.status, replays.facts_in(self.request, answer))
            return answer
        if may_land or answer.status >= 500 or answer.status == 429:
            await self._let_go(forget=not may_land and not doubted)
            return answer
        # An attempt that took this long may have been taken over by one that landed.
        return await self._refused(answer, mark, doubted=doubted or utc_now() >= began + self._patience)

    async def _refused(self, answer: Answer, mark: str | None, *, doubted: bool) -> Answer:
        """The refusal may be of a repeat, even if the key is new: the ledger may have missed the first."""
        brings_files = await self.in_thread(self._brings_files)
        if doubted or brings_files:
            fate = await self.in_thread(self._inquiry.fate, mark)
            if fate is Fate.LANDED:
                return await self._landed()
            if fate is Fate.UNKNOWN and (doubted or self._attempt is None):
                await self._let_go(forget=False)
                raise _in_doubt(f"the upstream refuses it now ({answer.status}), perhaps for that reason")
        if (refusal := refusal_in(answer)).is_final:
            await self._note(
                lambda own, m: (
                    own.refuse(found, m.now, refusal) if own.owns(found := own.find(m)) else NOTHING
                )
            )
        else:
            await self._let_go(forget=not doubted)
        return answer

    def _brings_files(self) -> bool:
        try:
            return (
                self.request.route.action in (Action.COMMIT, Action.TRANSACTION)
                and self._inquiry.brings_files
            )
        except IcebinError:
            return False  # The body makes no sense, which is why it was refused.

    async def _landed(self) -> Answer:
        await self._succeed(200, {})
        return await self._replay(Key.from_values({"status": 200, "facts": {}}))

    async def _replay(self, first: Key) -> Answer:
        upstream = self.runtime.upstream
        separator = upstream.separator or await self.in_thread(
            upstream.find_separator, self._inquiry.catalog.credentials
        )
        loaded = await self.forward(replays.load_for(self.request, separator))
        return replays.replay(self.request, first, loaded)

    async def _succeed(self, status: int, facts: dict[str, Any]) -> None:
        await self._note(lambda own, moment: own.finish(own.find(moment), moment.now, status, **facts))

    async def _let_go(self, *, forget: bool) -> None:
        await self._note(lambda own, moment: own.let_go(moment, forget=forget))

    async def _note(self, decide: Callable[[Attempt, Moment], ChangeSet]) -> None:
        """If this fails, the key stays as a killed gateway would leave it."""
        if attempt := self._attempt:
            try:
                await self._briefly(self.runtime.ledger.transact, lambda moment: decide(attempt, moment))
            except IcebinError as error:
                log.warning("What came of an Idempotency-Key was not recorded. %s", error)

    async def _briefly(self, blocking: Callable[..., T], *arguments: Any) -> T:
        try:
            async with asyncio.timeout(LEDGER_SECONDS):
                result: T = await self.in_thread(blocking, *arguments)
        except TimeoutError:
            raise LedgerDown("The ledger is not available: it did not answer in time.") from None
        return result


def _in_doubt(why: str) -> InDoubt:
    return InDoubt(
        f"An earlier request with this Idempotency-Key may have taken effect, and {why}. Load the table or "
        "namespace to see how things stand."
    )
