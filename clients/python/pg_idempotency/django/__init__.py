"""Django and REST framework.  The decorators take a view function or a view's method."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest
from django.urls import get_resolver
from typing_extensions import Unpack

from .. import leases, request
from ..coroutines import run_now
from ..errors import UsageError
from ..messages import Response
from ..options import CommonOptions, Duration, Options, Route, Secrets, Webhook, interval
from ..queries import UserScope
from . import rest_framework
from .exchange import DjangoExchange, from_response, is_drf, to_response
from .transaction import DjangoTransaction

__all__ = ["finish_abandoned", "idempotent", "leased", "user_scope", "webhook"]

F = TypeVar("F", bound=Callable[..., Any])

jobs: dict[str, dict[str, leases.Job]] = {}  # By database, then by name.


def user_scope(request: Any) -> str:
    """The default scope.  Anonymous callers would share their keys, so they are refused."""
    return scope_of_user(getattr(request, "user", None))


def scope_of_user(user: Any) -> str:
    if user is None or not user.is_authenticated:
        raise PermissionDenied("A request with an idempotency key needs an authenticated user.")
    if user.pk is None:
        raise UsageError("this user has no primary key: give the decorator a scope")
    scope = UserScope(f"user-{user.pk}")
    scope.tables = ["django_migrations", getattr(getattr(user, "_meta", None), "db_table", "")]
    return scope


def defaults() -> Options:
    """The options for every route, from the setting IDEMPOTENCY."""
    return cast(Options, getattr(settings, "IDEMPOTENCY", {}))


def check_view(view: Any) -> None:
    if inspect.iscoroutinefunction(view) or getattr(
            getattr(view, "view_class", None), "view_is_async", False):
        raise UsageError("Django has no transactions in an async view: make the view a def")
    if hasattr(view, "cls") or inspect.isclass(view):
        raise UsageError("decorate the view's method, or put the decorator below @api_view, "
                         "so that authentication comes first")


def wrap(route: Route, scope: Callable[[Any], str] | None, using: str, serve: request.Serve,
         durable: bool = False) -> Callable[[Any], Any]:
    def decorate(view: Any) -> Any:
        check_view(view)
        name = getattr(view, "__qualname__", repr(view))

        @functools.wraps(view)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            http = next(it for it in args if isinstance(it, HttpRequest) or is_drf(it))
            transaction = DjangoTransaction(route, using, durable)
            exchange = DjangoExchange(name, http, lambda: view(*args, **kwargs), scope, transaction)
            with connections[using].wrap_database_errors:
                response = to_response(run_now(exchange.respond(serve)))
            transaction.purge()
            return response

        setattr(wrapper, "idempotency_route", route)
        if route.webhook:
            setattr(wrapper, "csrf_exempt", True)  # The signature stands in for the token.
        return rest_framework.adapted(non_atomic_requests(using)(wrapper), route)
    return decorate


def idempotent(*, scope: Callable[[Any], str] = user_scope, required: bool = True,
               using: str = DEFAULT_DB_ALIAS, **options: Unpack[Options]) -> Callable[[F], F]:
    """Run a view once for each key, in one transaction with that key and its response."""
    return wrap(Route(defaults() | options, required), scope, using, request.serve)


def webhook(*, scope: str | Callable[[Any], str], provider: str,
            secrets: Secrets | Callable[..., Secrets], tolerance: Duration | None = None,
            using: str = DEFAULT_DB_ALIAS, **options: Unpack[CommonOptions]) -> Callable[[F], F]:
    """Verify a delivery, and run the view once for each event."""
    hook = Webhook(scope, provider, secrets, tolerance)
    return wrap(Route.of_webhook(hook, defaults(), options), None, using, request.serve)


def leased(name: str, work: Callable[[leases.Lease], Any], *, lease: Duration = "60 s",
           scope: Callable[[Any], str] = user_scope, adopt: leases.Adopt | None = None,
           using: str = DEFAULT_DB_ALIAS, **options: Unpack[Options]) -> Callable[[F], F]:
    """Take a lease, and run work(lease) with what the view returns as its input."""
    async def run(attempt: leases.AsyncLease) -> Response:
        return from_response(work(leases.Lease(attempt)))

    route = Route(defaults() | options)
    job = leases.Job(name, work, interval("lease", lease), run, adopt, route)
    return wrap(route, scope, using, job.register(jobs.setdefault(using, {})).serve, durable=True)


def finish_abandoned() -> list[leases.Finished]:
    """Run the work of each lease that has lapsed."""
    get_resolver().url_patterns  # Importing the views registers their work.
    return [finished for using, named in jobs.items() for finished in run_now(
        leases.finish_abandoned(DjangoTransaction(Route({}), using, durable=True), named))]
