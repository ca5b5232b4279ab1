"""FastAPI with SQLAlchemy: def with a Session, or async def with an AsyncSession.

The wrapper is the endpoint itself, so it runs after every dependency and after validation.
"""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import fastapi
from fastapi.concurrency import run_in_threadpool
from fastapi.datastructures import FormData
from fastapi.encoders import jsonable_encoder
from fastapi.routing import serialize_response
from fastapi.utils import is_body_allowed_for_status_code
from typing_extensions import Unpack

from . import core, leases
from .core import Options, Secrets
from .database import Duration, resolved, run_now
from .errors import UsageError
from .messages import Form, Request, Response, grouped, is_final, is_form, upload
from .sqlalchemy import SessionTransaction, flushed_connection

F = TypeVar("F", bound=Callable[..., Any])
Endpoint = Callable[[], Awaitable[Any]]

MODEL_OPTIONS = ("include", "exclude", "by_alias", "exclude_unset", "exclude_defaults",
                 "exclude_none")


def form_of(data: FormData) -> Form:
    parts = data.multi_items()
    return (grouped((name, part) for name, part in parts if isinstance(part, str)),
            grouped((name, upload(part.filename, part.content_type, part.file))
                    for name, part in parts if not isinstance(part, str)))


def from_fastapi(response: object) -> Response:
    if not isinstance(response, fastapi.Response):
        raise UsageError("a lease's work must return a Response, such as a JSONResponse")
    body = getattr(response, "body", None)
    return Response(response.status_code, response.headers.items(),
                    None if body is None else bytes(body), response)


@dataclass
class Call:
    """One request.  "shared" is the response on which dependencies and the endpoint set headers."""

    http: fastapi.Request
    shared: fastapi.Response
    transaction: SessionTransaction
    scope: str

    def __post_init__(self) -> None:
        path = self.http.scope.get("raw_path") or self.http.url.path.encode()
        query = self.http.scope["query_string"]
        keys = self.http.headers.getlist("idempotency-key")
        self.request = Request(self.http.method,
                               (path + (b"?" + query if query else b"")).decode("latin-1"),
                               self.http.headers, ", ".join(keys) if keys else None)

    async def read(self, forms: bool) -> None:
        body = form = None
        # Starlette raises this when the stream is used up, as it is once a form has been parsed.
        with contextlib.suppress(RuntimeError):
            body = await self.http.body()
        if forms and is_form(self.http.headers):
            with contextlib.suppress(RuntimeError):
                form = await run_in_threadpool(form_of, await self.http.form())
        self.request.take(body, form)

    async def response_of(self, endpoint: Endpoint) -> Response:
        """Do what FastAPI would do with the endpoint's value, but before the commit."""
        value = await endpoint()
        if isinstance(value, fastapi.Response):
            return from_fastapi(value)
        await flushed_connection(self.transaction.handle)  # A new row gets its id.
        route = self.http.scope["route"]
        content = await serialize_response(
            field=route.response_field, response_content=value,
            **{name: getattr(route, "response_model_" + name) for name in MODEL_OPTIONS})
        status = self.shared.status_code or route.status_code
        kind = getattr(route.response_class, "value", route.response_class)
        response = kind(content, **{"status_code": status} if status else {})
        if not is_body_allowed_for_status_code(response.status_code):
            response.body = b""
        response.raw_headers += self.shared.raw_headers
        return from_fastapi(response)


def to_fastapi(response: Response) -> fastapi.Response:
    if isinstance(response.native, fastapi.Response):
        return response.native
    made = fastapi.Response(response.body, response.status)
    for name, line in response.headers:
        made.headers.append(name, line)
    return made


class Idempotency:
    """The wrappers, for an application's own dependencies that give its session and its caller."""

    def __init__(self, *, session: Callable[..., Any], scope: Callable[..., Any] | None = None,
                 test_mode: bool = False) -> None:
        self.session, self.scope, self.test_mode = session, scope, test_mode
        self.jobs: dict[str, leases.Job] = {}

    def idempotent(self, *, scope: Callable[..., Any] | None = None, required: bool = True,
                   **options: Unpack[Options]) -> Callable[[F], F]:
        """Run an endpoint once for each key, in one transaction with that key and its response."""
        core.checked(options)
        return self._wrap(scope or self.scope, lambda call, endpoint: core.serve(
            call.transaction, call.scope, call.request, lambda: call.response_of(endpoint),
            options, required))

    def leased(self, name: str, work: Callable[[Any], Any], *, lease: Duration = "60 s",
               scope: Callable[..., Any] | None = None, adopt: leases.Adopt | None = None,
               **options: Unpack[Options]) -> Callable[[F], F]:
        """Take a lease, and run work(lease) with what the endpoint returns as its input."""
        async def run(attempt: leases.AsyncLease) -> Response:
            return from_fastapi(await work(attempt) if inspect.iscoroutinefunction(work)
                                else work(leases.Lease(attempt)))

        async def input_of(endpoint: Endpoint) -> object:
            value = await endpoint()
            is_response = isinstance(value, fastapi.Response)
            return from_fastapi(value) if is_response else jsonable_encoder(value)

        job = leases.Job(name, work, lease, run, adopt, core.checked(options)).register(self.jobs)
        return self._wrap(scope or self.scope, lambda call, endpoint: job.serve(
            call.transaction, call.scope, call.request, lambda: input_of(endpoint)))

    def webhook(self, *, scope: str, provider: str, secrets: Secrets | Callable[[], Secrets],
                tolerance: Duration | None = None, ttl: Duration | None = None,
                final: Callable[[int], bool] = is_final) -> Callable[[F], F]:
        """Verify a delivery, and run the endpoint once for each event."""
        async def fixed_scope() -> str:
            return scope

        hook = core.Webhook(scope, provider, secrets, tolerance, ttl, final)
        return self._wrap(fixed_scope, lambda call, endpoint: hook.serve(
            call.transaction, call.request, lambda: call.response_of(endpoint)), keyed=False)

    async def finish_abandoned_async(self, session: object) -> list[leases.Finished]:
        """As finish_abandoned(), with an AsyncSession."""
        return await leases.finish_abandoned(SessionTransaction(session, self.test_mode), self.jobs)

    def finish_abandoned(self, session: object) -> list[leases.Finished]:
        """Run the work of each lease that has lapsed."""
        return run_now(self.finish_abandoned_async(session))

    def _wrap(self, scope: Callable[..., Any] | None,
              serve: Callable[[Call, Endpoint], Coroutine[Any, Any, Response]],
              keyed: bool = True) -> Callable[[Any], Any]:
        if scope is None:
            raise UsageError("give scope: a dependency that returns the authenticated caller")

        async def prepare(http: fastapi.Request, shared: fastapi.Response,
                          caller: Any = fastapi.Depends(scope),
                          session: Any = fastapi.Depends(self.session)) -> Call:
            return Call(http, shared, SessionTransaction(session, self.test_mode), caller)

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise UsageError("an endpoint that yields streams its response, which cannot be "
                                 "stored")
            is_async = inspect.iscoroutinefunction(function)

            @functools.wraps(function)
            async def wrapper(*, idempotency_call: Call, **arguments: Any) -> fastapi.Response:
                call = idempotency_call
                if is_async != hasattr(call.transaction.handle, "run_sync"):
                    raise UsageError("use def with a Session, and async def with an AsyncSession")
                if call.request.key is not None or not keyed:
                    await call.read(forms=keyed)

                # The dependencies' headers belong to this delivery, and are not stored.
                earlier = list(call.shared.raw_headers)
                call.shared.raw_headers.clear()
                serving = serve(call, lambda: resolved(function(**arguments)))
                # One thread does it all.  Were the commit to need another, it could find them
                # all waiting for the connection that it holds.
                response = to_fastapi(await (serving if is_async
                                             else run_in_threadpool(run_now, serving)))
                response.raw_headers += [(name, line) for name, line in earlier if name
                                         == b"set-cookie" or name.decode() not in response.headers]
                return response

            signature = inspect.signature(function)
            setattr(wrapper, "__signature__", signature.replace(parameters=[
                *signature.parameters.values(),
                inspect.Parameter("idempotency_call", inspect.Parameter.KEYWORD_ONLY,
                                  default=fastapi.Depends(prepare))]))
            return wrapper
        return decorate
