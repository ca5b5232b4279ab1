"""One request in one transaction: reserve, run the handler, complete, commit, and only then answer.

Every decision about a key is the database's.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

import psycopg

from .database import RESULT, Duration, Row, Statement, Transaction
from .errors import UsageError
from .messages import Request, Response, Shape, is_final, to_json

Handler: TypeAlias = Callable[[], Awaitable[Response]]
Secrets: TypeAlias = str | Sequence[str]

# Only a new lease needs this.  With a CASE around the call, the planner would make it regardless.
FINGERPRINT = """, encode(idem_fingerprint(CASE outcome WHEN 'new' THEN %(body)s::bytea END,
                              upper(%(method)s) || ' ' || %(target)s), 'hex') AS fingerprint"""


class Options(TypedDict, total=False):
    """The keyword arguments that the wrappers of keyed requests share."""

    ttl: Duration
    wait: Duration
    final: Callable[[int], bool]
    refusal: Shape


def checked(options: Options) -> Options:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"no such option: {', '.join(sorted(unknown))}")
    return options


def checked_scope(scope: object) -> str:
    # str() of a user object could be the same for two users, or differ between two requests.
    if not isinstance(scope, str) or not scope:
        raise UsageError("the scope must be a string that names the caller, such as 'user-42', "
                         f"but is {'empty' if scope == '' else 'a ' + type(scope).__name__}")
    return scope


def completion(scope: str, key: str, response: Response) -> Statement:
    # Without a token this fails for a lease too, if the handler has begun another transaction.
    headers, body = response.storable()
    return Statement(
        "SELECT idem_complete(%(scope)s, %(key)s, %(status)s, %(body)s::bytea, %(headers)s::jsonb)",
        {"scope": scope, "key": key, "status": int(response.status), "body": body,
         "headers": headers})


async def conclude(transaction: Transaction, scope: str, reservation: Row, response: Response,
                   final: Callable[[int], bool]) -> Response:
    """Commit a final response with the handler's work.  The caller rolls back any other."""
    if final(response.status):
        if reservation["outcome"] == "unkeyed":
            await transaction.commit()
        else:
            await transaction.commit(completion(scope, reservation["key"], response))
    return response


async def ask(transaction: Transaction, request: Request, statement: Statement,
              shape: Shape | None = None) -> Row | Response:
    """Get a reservation, or the response to send in place of running the handler."""
    if request.refusal:
        return request.refusal.shaped(shape)
    try:
        (result,) = await transaction.run(statement)
    except psycopg.errors.ProgramLimitExceeded as error:
        # This one error is the client's doing, and a 500 would have it retry.
        if not str(error).startswith("body is too large"):
            raise
        return Response.problem(413, "The request's body is too large.").shaped(shape)
    if result["status"] is None:
        return result

    # With idempotency.synchronous_replay, it is this commit that waits for the standby.
    await transaction.commit()
    return Response.of(result).shaped(None if result["outcome"] == "replay" else shape)


async def reserve(transaction: Transaction, scope: str, request: Request, options: Options,
                  required: bool = True, lease: Duration | None = None) -> Row | Response:
    return await ask(transaction, request, Statement(
        f"""SELECT {RESULT}{"" if lease is None else FINGERPRINT}
            FROM idem_http_reserve(%(scope)s, %(method)s, %(target)s, %(key)s, %(body)s::bytea,
                %(required)s, %(ttl)s::interval, %(wait)s::interval, %(lease)s::interval)""",
        {"scope": checked_scope(scope), "method": request.method, "target": request.target,
         "key": request.key, "body": request.body, "required": required,
         "ttl": options.get("ttl"), "wait": options.get("wait"), "lease": lease}),
        options.get("refusal"))


async def serve(transaction: Transaction, scope: str, request: Request, handler: Handler,
                options: Options, required: bool) -> Response:
    try:
        reservation = await reserve(transaction, scope, request, options, required)
        if isinstance(reservation, Response):
            return reservation
        if reservation["outcome"] == "resumed":
            raise UsageError("this key has an unfinished lease, which only leased() can resume")
        return await conclude(transaction, scope, reservation, await handler(),
                              options.get("final", is_final))
    finally:
        await transaction.rollback()


@dataclass
class Webhook:
    scope: str
    provider: str
    secrets: Secrets | Callable[[], Secrets]
    tolerance: Duration | None
    ttl: Duration | None
    final: Callable[[int], bool]

    async def serve(self, transaction: Transaction, request: Request, handler: Handler) -> Response:
        secrets = self.secrets() if callable(self.secrets) else self.secrets
        try:
            result = await ask(transaction, request, Statement(
                f"""SELECT {RESULT} FROM idem_webhook_receive(%(scope)s, %(provider)s,
                        %(headers)s::jsonb, %(body)s::bytea, %(secrets)s::text[], %(query)s,
                        %(tolerance)s::interval, %(ttl)s::interval)""",
                {"scope": checked_scope(self.scope), "provider": self.provider,
                 "headers": to_json(list(request.headers.items())), "body": request.body,
                 "secrets": [secrets] if isinstance(secrets, str) else list(secrets),
                 "query": request.target.partition("?")[2], "tolerance": self.tolerance,
                 "ttl": self.ttl}))
            if isinstance(result, Response):
                return result
            return await conclude(transaction, self.scope, result, await handler(), self.final)
        finally:
            await transaction.rollback()
