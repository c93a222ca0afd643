"""A forwarded mutation that carries a key: take the key, forward the request, and note what came of it."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from gateway.asgi import Answer
from gateway.catalog import bodies, drops, large_json, replays
from gateway.catalog.callers import attempt_of
from gateway.catalog.doubts import Fate, Inquiry
from gateway.catalog.errors import answer_for, refusal_in
from gateway.catalog.key_keeper import KeyKeeper
from gateway.catalog.proxy import Witness
from gateway.catalog.request import Request
from gateway.catalog.routes import ARRIVING, Action
from gateway.catalog.threads import Threads
from lifecycle.errors import IcebinError
from lifecycle.idempotency.attempts import Attempt, InDoubt, InFlight, Key
from lifecycle.idempotency.lone import write_key
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.store import LedgerDown, utc_now
from lifecycle.runtime import Runtime
from lifecycle.upstream.http import UpstreamDown

log = logging.getLogger(__name__)

T = TypeVar("T")

# Beyond the upstream's timeout, before an attempt is taken for dead.
_MARGIN = timedelta(seconds=2)


def needs_key(request: Request) -> bool:
    """A staged create changes nothing, and simply runs again."""
    return not (request.route.action is Action.CREATE and bodies.stages(request.document()))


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
    keeper: KeyKeeper
    # A hanging ledger cannot use these up.
    aside: Threads
    witness: Witness
    # For going through a bulky request.
    bulk: Threads | None = None

    def __post_init__(self) -> None:
        self._inquiry = Inquiry(drops.as_caller(self.runtime, self.request), self.request)
        self._patience = self.runtime.settings.upstream.timeout + _MARGIN
        # This attempt and the key as it left it. None if the ledger could not be told.
        self._taken: tuple[Attempt, Key] | None = None

    async def answer(self) -> Answer:
        await self._go_through(self._screen)
        displaces = bool(self._inquiry.displaced)
        mark = await self.aside.run(self._inquiry.mark) if displaces else None
        try:
            if self._inquiry.is_commit:
                self.keeper.require_prompt()
            _, key = self._taken = await self.keeper.briefly(self._take, mark)
        except _Known as known:
            return await self._replay(known.first)
        except LedgerDown as outage:
            if displaces:
                raise
            self.keeper.note_missed()
            log.warning("A request goes on without its Idempotency-Key. %s", outage)
            return await self._carry_out(None, doubted=False)
        # A key that was there already, with no outcome, is that of an attempt that may have taken effect.
        if doubted := key.version > 0:
            if await self.aside.run(self._inquiry.fate, key.facts["mark"]) is Fate.LANDED:
                return await self._landed()
            if displaces and (mark is None or mark != key.facts["mark"]):
                await self._let_go(forget=False)
                raise _in_doubt("its name may no longer stand for the same table, so it was not sent again")
        return await self._carry_out(mark, doubted=doubted)

    def _take(self, mark: str | None) -> tuple[Attempt, Key]:
        attempt = attempt_of(self.runtime, self.request, self.key)

        def decide(found: Key | None) -> ChangeSet:
            now = utc_now()
            if found is None:
                return attempt.begin(None, now, self._patience, mark=mark)
            if found.status:
                raise _Known(found)
            if found.is_busy(now):
                raise InFlight(found, now, found.busy_until)
            return attempt.begin(found, now, self._patience)

        return attempt, write_key(self.runtime.ledger, attempt, None, decide).one(Key)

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
            is_large = not large_json.is_small(answer.body)
            facts = await self.aside.run_if(is_large, replays.facts_in, self.request, answer)
            await self._succeed(answer.status, facts)
            return answer
        if may_land or answer.status >= 500 or answer.status == 429:
            await self._let_go(forget=not may_land and not doubted)
            return answer
        # An attempt that took this long may have been taken over by one that landed.
        return await self._refused(answer, mark, doubted=doubted or utc_now() >= began + self._patience)

    async def _refused(self, answer: Answer, mark: str | None, *, doubted: bool) -> Answer:
        """The refusal may be of a repeat, even if the key is new: the ledger may have missed the first."""
        if doubted or await self._go_through(self._inquiry.brings_files):
            fate = await self.aside.run(self._inquiry.fate, mark)
            if fate is Fate.LANDED:
                return await self._landed()
            may_be_repeat = doubted or self._taken is None or self.keeper.is_wary
            if fate is Fate.HIDDEN or (fate is Fate.UNKNOWN and may_be_repeat):
                await self._let_go(forget=False)
                raise _in_doubt(f"the upstream refuses it now ({answer.status}), perhaps for that reason")
        if (refusal := refusal_in(answer)).is_final:
            await self._note(
                lambda own, key: own.refuse(key, utc_now(), refusal) if own.owns(key) else NOTHING
            )
        else:
            await self._let_go(forget=not doubted)
        return answer

    async def _landed(self) -> Answer:
        await self._succeed(200, {})
        answer = await self._replay(Key.from_values({"status": 200, "facts": {}}))
        # The feed may have missed it. If not, the key gives this event the same id.
        await self.aside.run(self.witness, self.request, answer.status, [answer.body])
        return answer

    async def _replay(self, first: Key) -> Answer:
        upstream, caller = self.runtime.upstream, self._inquiry.catalog.credentials
        separator = upstream.separator or await self.aside.run(upstream.find_separator, caller)
        loaded = await self.forward(
            await self._go_through(partial(replays.load_for, self.request, separator))
        )
        return await self.aside.run(replays.replay, self.request, first, loaded)

    async def _succeed(self, status: int, facts: dict[str, Any]) -> None:
        await self._note(lambda own, key: own.finish(key, utc_now(), status, **facts))

    async def _let_go(self, *, forget: bool) -> None:
        await self._note(lambda own, key: own.let_go(key, forget=forget))

    async def _note(self, decide: Callable[[Attempt, Key | None], ChangeSet]) -> None:
        """If this fails, the key stays as a killed gateway would leave it."""
        if self._taken:
            attempt, key = self._taken
            try:
                await self.keeper.briefly(
                    write_key, self.runtime.ledger, attempt, key, partial(decide, attempt)
                )
            except IcebinError as error:
                log.warning("What came of an Idempotency-Key was not recorded. %s", error)

    async def _go_through(self, read_request: Callable[[], T]) -> T:
        return await (self.bulk or self.aside).run_if(self.request.is_bulky, read_request)

    def _screen(self) -> None:
        """A malformed request is refused before its key is taken, or any stranger could store keys."""
        if self.request.route.action is Action.CREATE_NAMESPACE:
            bodies.new_namespace(self._inquiry.document)
        elif self.request.route.action in ARRIVING:
            bodies.arrivals(self.request, self._inquiry.document)


def _in_doubt(why: str) -> InDoubt:
    return InDoubt(
        f"An earlier request with this Idempotency-Key may have taken effect, and {why}. Load the table or "
        "namespace to see how things stand."
    )
