"""Django and REST framework.  The decorators take a view function or a view's method."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from django.core.exceptions import PermissionDenied
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponseBase
from django.urls import get_resolver
from typing_extensions import Unpack

from .. import core, leases
from ..core import Options, Secrets
from ..database import Duration, run_now
from ..errors import UsageError
from ..messages import Response, is_final
from .messages import from_request, from_response, is_drf, to_response
from .transaction import DjangoTransaction, refuse_early_write

__all__ = ["finish_abandoned", "idempotent", "leased", "user_scope", "webhook"]

F = TypeVar("F", bound=Callable[..., Any])

jobs: dict[str, dict[str, leases.Job]] = {}  # By database, then by name.


def user_scope(request: Any) -> str:
    """The default scope.  Anonymous callers would share their keys, so they are refused."""
    user = getattr(request, "user", None)
    if user is None or not user.is_authenticated:
        raise PermissionDenied("A request with an idempotency key needs an authenticated user.")
    if user.pk is None:
        raise UsageError("this user has no primary key: give the decorator a scope")
    return f"user-{user.pk}"


@dataclass
class Call:
    http: Any
    view: Callable[[], object]

    async def value(self) -> object:
        """What the view returns.  A response is rendered, as REST framework would do later."""
        api_view = self.http.parser_context["view"] if is_drf(self.http) else None
        outer = dict(api_view.headers) if api_view else None
        value = self.view()
        if not isinstance(value, HttpResponseBase):
            return value
        return from_response(api_view.finalize_response(self.http, value) if api_view else value,
                             outer)

    async def response(self) -> Response:
        value = await self.value()
        return value if isinstance(value, Response) else from_response(value)


def wrap(using: str,
         serve: Callable[[Call], Coroutine[Any, Any, Response]]) -> Callable[[Any], Any]:
    def decorate(view: Any) -> Any:
        if inspect.iscoroutinefunction(view) or getattr(
                getattr(view, "view_class", None), "view_is_async", False):
            raise UsageError("Django has no transactions in an async view: make the view a def")
        if hasattr(view, "cls") or inspect.isclass(view):
            raise UsageError("decorate the view's method, or put the decorator below @api_view, "
                             "so that authentication comes first")

        @functools.wraps(view)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            http = next(it for it in args if isinstance(getattr(it, "_request", it), HttpRequest))
            with connections[using].wrap_database_errors:
                return to_response(run_now(serve(Call(http, lambda: view(*args, **kwargs)))))
        return non_atomic_requests(using)(wrapper)
    return decorate


def idempotent(*, scope: Callable[[Any], str] = user_scope, required: bool = True,
               using: str = DEFAULT_DB_ALIAS, **options: Unpack[Options]) -> Callable[[F], F]:
    """Run a view once for each key, in one transaction with that key and its response."""
    core.checked(options)
    return wrap(using, lambda call: core.serve(
        DjangoTransaction(using), scope(call.http), from_request(call.http), call.response,
        options, required))


def leased(name: str, work: Callable[[leases.Lease], Any], *, lease: Duration = "60 s",
           scope: Callable[[Any], str] = user_scope, adopt: leases.Adopt | None = None,
           using: str = DEFAULT_DB_ALIAS, **options: Unpack[Options]) -> Callable[[F], F]:
    """Take a lease, and run work(lease) with what the view returns as its input."""
    async def run(attempt: leases.AsyncLease) -> Response:
        with connections[using].execute_wrapper(functools.partial(refuse_early_write, attempt)):
            return from_response(work(leases.Lease(attempt)))

    job = leases.Job(name, work, lease, run, adopt, core.checked(options))
    job.register(jobs.setdefault(using, {}))
    return wrap(using, lambda call: job.serve(
        DjangoTransaction(using, durable=True), scope(call.http), from_request(call.http),
        call.value))


def webhook(*, scope: str, provider: str, secrets: Secrets | Callable[[], Secrets],
            tolerance: Duration | None = None, ttl: Duration | None = None,
            final: Callable[[int], bool] = is_final,
            using: str = DEFAULT_DB_ALIAS) -> Callable[[F], F]:
    """Verify a delivery, and run the view once for each event."""
    hook = core.Webhook(scope, provider, secrets, tolerance, ttl, final)
    decorate = wrap(using, lambda call: hook.serve(
        DjangoTransaction(using), from_request(call.http, webhook=True), call.response))

    def exempt(view: Any) -> Any:
        wrapper = decorate(view)
        wrapper.csrf_exempt = True  # The signature stands in for the token.
        return wrapper
    return exempt


def finish_abandoned() -> list[leases.Finished]:
    """Run the work of each lease that has lapsed."""
    get_resolver().url_patterns  # Importing the views registers their work.
    return [finished for using, named in jobs.items() for finished in
            run_now(leases.finish_abandoned(DjangoTransaction(using, durable=True), named))]
