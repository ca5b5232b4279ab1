"""Work that calls another service, which a rollback cannot undo.

A lease's progress is {"fingerprint": hex, "name": the job's, "input": JSON, "steps": {name: JSON}}.
It is all that the work needs, so a finisher can run the work without the request.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from .core import Options, conclude, reserve
from .database import RESULT, Duration, Row, Statement, Transaction, logger, resolved, run_now
from .errors import LeaseLost, UsageError
from .messages import Request, Response, is_final, to_json

T = TypeVar("T")
Adopt: TypeAlias = Callable[[Any], object]


def as_stored(value: object) -> Any:
    """A value as a later attempt will read it, so that the first attempt sees the same."""
    return json.loads(to_json(value))


class AsyncLease:
    """One attempt at a leased request."""

    def __init__(self, transaction: Transaction, scope: str, result: Row,
                 progress: dict[str, Any]) -> None:
        self.scope = scope
        self.key: str = result["key"]
        self.attempt: int = result["attempt"]
        self.input: Any = as_stored(progress.get("input"))
        self._transaction = transaction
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
            self.phase = "completing"
        return self._transaction.handle

    def _check_turn(self, what: str) -> None:
        if self.phase != "between steps":
            raise UsageError(f"{what} was called while the lease was {self.phase}: take the steps "
                             "one at a time, and call begin() after the last")

    def _downstream_key(self, step: str) -> Statement:
        # A lease that began without a fingerprint may have sent the gateway the older form of key.
        fingerprint = self._progress.get("fingerprint")
        last = ", decode(%(fingerprint)s, 'hex')" if fingerprint else ""
        return Statement(
            f"SELECT idem_downstream_key(%(scope)s, %(key)s, %(step)s{last})::text AS key",
            {"scope": self.scope, "key": self.key, "step": step, "fingerprint": fingerprint})

    def _checkpoint(self, lease: str | None = None) -> Statement:
        return Statement(
            """SELECT idem_checkpoint(%(scope)s, %(key)s, %(token)s, %(progress)s::jsonb,
                                      %(lease)s::interval)""",
            {"scope": self.scope, "key": self.key, "token": self._token,
             "progress": None if lease else to_json(self._progress), "lease": lease})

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
    lease: Duration
    run: Callable[[AsyncLease], Awaitable[Response]] = field(compare=False)
    adopt: Adopt | None = field(compare=False)
    options: Options = field(compare=False)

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
        lease = AsyncLease(transaction, scope, result, progress)
        final = self.options.get("final", is_final)
        try:
            response = await self.run(lease)
            if final(response.status):
                await lease.begin()
                return await conclude(transaction, scope, result, response, final)
        except LeaseLost:
            return Response.problem(
                409, "Another attempt has taken this request over. Retry it unchanged.",
                ("retry-after", "1")).shaped(self.options.get("refusal"))
        except Exception:
            await lease._end()
            raise
        await lease._end()
        return response

    async def serve(self, transaction: Transaction, scope: str, request: Request,
                    handler: Callable[[], Awaitable[object]]) -> Response:
        """The handler runs for a new key only, and returns the work's input or a response."""
        try:
            result = await reserve(transaction, scope, request, self.options, lease=self.lease)
            if isinstance(result, Response):
                return result
            if result["outcome"] == "resumed":
                if (progress := self.progress_of(result)) is None:
                    raise UsageError(f"this key's lease was not begun by {self.name!r}: "
                                     "the option adopt takes over those of other code")
                await transaction.commit()
                return await self.attempt(transaction, scope, result, progress)

            given = await handler()
            if isinstance(given, Response):
                return await conclude(transaction, scope, result, given,
                                      self.options.get("final", is_final))
            if result["outcome"] == "unkeyed":
                raise UsageError(f"a {request.method} request takes no lease: return a response")
            return await self.attempt(transaction, scope, result, {
                "fingerprint": result["fingerprint"], "name": self.name, "input": as_stored(given)})
        finally:
            await transaction.rollback()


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
        (result,) = await transaction.commit(Statement(
            f"SELECT {RESULT} FROM idem_resume(%(scope)s, %(key)s, %(lease)s::interval)",
            {"scope": scope, "key": key, "lease": job.lease}))
        if result["outcome"] != "resumed" or (progress := job.progress_of(result)) is None:
            return None  # The client's retry, or another finisher, came first.
        status = (await job.attempt(transaction, scope, result, progress)).status
        return Finished(scope, key, job.name, job.options.get("final", is_final)(status), status,
                        None)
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
