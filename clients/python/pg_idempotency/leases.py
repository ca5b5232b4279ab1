"""Work that calls another service, which a rollback cannot undo.

A lease's progress is {"fingerprint": hex, "name": the job's, "input": JSON, "steps": {name: JSON}}.
It is all that the work needs, so a finisher can run the work without the request.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from . import queries
from .ambient import Lead, To
from .coroutines import resolved, run_now
from .drivers import Row
from .errors import LeaseLost, UsageError, logger
from .messages import Response, to_json
from .options import Route
from .queries import Statement
from .request import Exchange, completion
from .transaction import Transaction

T = TypeVar("T")
Adopt: TypeAlias = Callable[[Any], object]


def as_stored(value: object) -> Any:
    """A value as a later attempt will read it, so that the first attempt sees the same."""
    return json.loads(to_json(value))


class AsyncLease:
    """One attempt at a leased request."""

    def __init__(self, transaction: Transaction, lead: Lead, scope: str, result: Row,
                 progress: dict[str, Any]) -> None:
        self.scope = scope
        self.key: str = result["key"]
        self.attempt: int = result["attempt"]
        self.input: Any = as_stored(progress.get("input"))
        self._transaction = transaction
        self._lead = lead
        self._token = result["token"]
        self._progress = progress
        self._steps: dict[str, Any] = progress.setdefault("steps", {})
        self._taken: set[str] = set()
        self.phase: Literal["between steps", "in a step", "completing"] = "between steps"
        self._committed = result["outcome"] == "resumed"

    async def step(self, name: str, call: Callable[[str], Awaitable[T]]) -> T:
        """Call another service with the step's downstream key, unless its result is saved."""
        self._check_turn(f"step {name!r}")
        if name in self._taken:
            raise UsageError(f"two steps are named {name!r}, and would share one downstream key")
        if name not in self._steps:
            self.phase, self._committed = "in a step", True
            try:
                # The first step commits the lease.  A later one checks that it is still ours.
                (row,) = await self._transaction.commit(self._downstream_key(name),
                                                        self._checkpoint())
                with self._transaction.leading(To.POOL):
                    self._steps[name] = as_stored(await call(row["key"]))
                await self._transaction.commit(self._checkpoint())
            finally:
                self.phase = "between steps"
        self._taken.add(name)
        result: T = as_stored(self._steps[name])
        return result

    async def begin(self) -> Any:
        """Begin the transaction that commits with the response, and return its handle."""
        if self.phase != "completing":
            self._check_turn("begin()")
            await self._transaction.run(self._checkpoint())
            self._transaction.join(self._lead)
            self.phase = "completing"
        return self._transaction.handle

    def _check_turn(self, what: str) -> None:
        if self.phase != "between steps":
            raise UsageError(f"{what} was called while the lease was {self.phase}: take the steps "
                             "one at a time, and call begin() after the last")

    def _downstream_key(self, step: str) -> Statement:
        # A lease that began without a fingerprint may have sent the gateway the older form of key.
        fingerprint = self._progress.get("fingerprint")
        last = ", decode($4::text, 'hex')" if fingerprint else ""
        return Statement(
            f"SELECT idem_downstream_key($1::text, $2::text, $3::text{last})::text AS key",
            (self.scope, self.key, step, *[fingerprint] * bool(fingerprint)))

    def _checkpoint(self, lease: str | None = None) -> Statement:
        return Statement(
            """SELECT idem_checkpoint($1::text, $2::text, $3::bigint, $4::text::jsonb,
                                      $5::text::interval) IS NULL""",
            (self.scope, self.key, self._token, None if lease else to_json(self._progress), lease))

    async def _end(self) -> None:
        """Let a retry resume at once.  The lease is never released: it may record a charge."""
        await self._transaction.rollback()
        if self._committed:
            try:
                with contextlib.suppress(LeaseLost):
                    await self._transaction.commit(self._checkpoint(lease="0"))
            except Exception:
                logger.exception("could not end a lease, which is left to lapse")


class Lease:
    """An AsyncLease, for synchronous work."""

    def __init__(self, lease: AsyncLease) -> None:
        self._lease = lease
        self.scope, self.key = lease.scope, lease.key
        self.attempt, self.input = lease.attempt, lease.input

    def step(self, name: str, call: Callable[[str], T]) -> T:
        """Call another service with the step's downstream key, unless its result is saved."""
        return run_now(self._lease.step(name, lambda key: resolved(call(key))))

    def begin(self) -> Any:
        """Begin the transaction that commits with the response, and return its handle."""
        return run_now(self._lease.begin())


@dataclass
class Job:
    """What finishes the leases of one name."""

    name: str
    work: Callable[..., object]
    lease: str | None
    run: Callable[[AsyncLease], Awaitable[Response]] = field(compare=False)
    adopt: Adopt | None = field(compare=False)
    route: Route = field(compare=False)
    encode: Callable[[object], object] = field(compare=False, default=lambda value: value)

    def register(self, jobs: dict[str, "Job"]) -> "Job":
        if jobs.setdefault(self.name, self).work != self.work:
            raise UsageError(f"two functions finish the leases named {self.name!r}")
        return self

    def progress_of(self, result: Row) -> dict[str, Any] | None:
        """The progress of a lease that is this job's to finish, or None."""
        progress = json.loads(result["progress"] or "{}")
        if isinstance(progress, dict):
            if "name" in progress:
                return progress if progress["name"] == self.name else None
            if self.adopt and (adopted := self.adopt(progress)) is not None:
                return {**progress, "name": self.name, "input": adopted}
        return None

    async def attempt(self, transaction: Transaction, scope: str, result: Row,
                      progress: dict[str, Any]) -> Response:
        with transaction.leading(To.READING) as lead:
            lead.after_commit = lead.after_rollback = To.READING
            lease = AsyncLease(transaction, lead, scope, result, progress)
            try:
                response = await self.run(lease)
                if self.route.is_final(response, json.loads(result["final"])):
                    await lease.begin()
                    await transaction.commit(completion(result, response))
                    return response
            except LeaseLost:
                return Response.problem(
                    409, "in_progress", "Another attempt has taken this request over. Retry it "
                    "unchanged.").shaped(self.route.refusal)
            except Exception:
                await lease._end()
                raise
        await lease._end()
        return response

    async def serve(self, exchange: Exchange) -> Response:
        """The handler runs for a new key only, and returns the work's input or a response."""
        transaction, request, route = exchange.transaction, exchange.request, self.route
        scope = await exchange.describe()
        result = await exchange.reserve(lambda target, body: queries.reservation(
            """idem_http_reserve(scope, $2::text, $3::text, $4::text, $5::bytea, true,
                   $6::text::interval, $7::text::interval, $8::text::interval)""",
            scope, request.method, target, request.key, body, route.ttl, route.wait, self.lease))
        if result["status"] is not None:
            return await exchange.answer(result)
        if result["outcome"] == "resumed":
            if (progress := self.progress_of(result)) is None:
                raise UsageError(f"this key's lease was not begun by {self.name!r}: "
                                 "the option adopt takes over those of other code")
            await transaction.commit()
            return await self.attempt(transaction, result["scope"], result, progress)

        (row,) = await transaction.run(Statement(
            "SELECT encode(idem_fingerprint($1::bytea, $2::text), 'hex') AS fingerprint",
            (request.body, f"{request.method} {request.target}{request.suffix}")))
        with transaction.leading(To.TRANSACTION):
            given = await exchange.call()
        if isinstance(given, Response):
            return await exchange.conclude(result, given)
        if result["outcome"] == "unkeyed":
            raise UsageError(f"a {request.method} request takes no lease: return a response")
        return await self.attempt(transaction, result["scope"], result, {
            "fingerprint": row["fingerprint"], "name": self.name,
            "input": as_stored(self.encode(given))})


class Finished(NamedTuple):
    """What became of an abandoned lease.  Unless it is done, the next run tries it again."""

    scope: str
    key: str
    name: str
    done: bool
    status: int | None
    error: Exception | None


async def finish_one(transaction: Transaction, job: Job, scope: str, key: str) -> Finished | None:
    try:
        (result,) = await transaction.commit(queries.reservation(
            "idem_resume(scope, $2::text, $3::text::interval)", scope, key, job.lease))
        if result["outcome"] != "resumed" or (progress := job.progress_of(result)) is None:
            return None  # The client's retry, or another finisher, came first.
        status = (await job.attempt(transaction, scope, result, progress)).status
        return Finished(scope, key, job.name, job.route.is_final(
            Response(status, [], b""), json.loads(result["final"])), status, None)
    except Exception as error:
        logger.exception("could not finish the lease of key %r in scope %r", key, scope)
        return Finished(scope, key, job.name, False, None, error)
    finally:
        await transaction.rollback()


async def finish_abandoned(transaction: Transaction, jobs: Mapping[str, Job]) -> list[Finished]:
    """Run the work of each lapsed lease that one of the jobs began, oldest first."""
    try:
        abandoned = await transaction.commit(Statement(
            "SELECT scope, key, progress::text FROM idem_abandoned() ORDER BY created_at"))
    finally:
        await transaction.rollback()

    report = []
    for row in abandoned:
        job = next((job for job in jobs.values() if job.progress_of(row)), None)
        if job and (finished := await finish_one(transaction, job, row["scope"], row["key"])):
            report.append(finished)
    return report
