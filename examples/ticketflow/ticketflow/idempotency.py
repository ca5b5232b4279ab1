"""The Idempotency-Key contract for Django REST Framework.  This file can be copied as it is."""

import functools
import hashlib
import json
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, Callable

from django.db import connection, transaction
from django.http import HttpResponse
from rest_framework.request import Request, is_form_media_type
from rest_framework.views import APIView

View = Callable[..., HttpResponse]


def query(sql: str, *parameters: object) -> Any:
    """The first row of a query, with its columns as attributes."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        names = [column.name for column in cursor.description]
        return SimpleNamespace(**dict(zip(names, cursor.fetchone())))


def scope_of(request: Request) -> str:
    """Whose keys these are.  Anonymous callers would share theirs, so they cannot have any."""
    if not request.user.is_authenticated:
        raise RuntimeError("a view that takes idempotency keys needs an authenticated user")
    return f"user-{request.user.pk}"


def content_of(request: Request) -> bytes | str:
    """What a retry must repeat.  A form's boundary changes, so it counts by fields and files."""
    if not is_form_media_type(request.content_type):
        return request.body
    files: dict[str, list[list[str]]] = {}
    for field, uploads in request.FILES.lists():
        for upload in uploads:
            digest = hashlib.sha256(upload.read()).hexdigest()
            files.setdefault(field, []).append([upload.name, digest])
            upload.seek(0)
    return json.dumps([dict(request.POST.lists()), files], sort_keys=True)


def reserve(request: Request, required: bool = True, lease: timedelta | None = None) -> Any:
    return query("SELECT * FROM idem_http_reserve(%s, %s, %s, %s, %s, %s, lease => %s)",
                 scope_of(request), request.method, request.get_full_path(),
                 request.headers.get("Idempotency-Key"), content_of(request), required, lease)


def complete(scope: str, key: str, response: HttpResponse, token: int | None = None) -> None:
    query("SELECT idem_complete(%s, %s, %s, %s, %s, %s)", scope, key, response.status_code,
          response.content, json.dumps(dict(response.items())), token)


def answer(result: Any) -> HttpResponse:
    """The response for an idem_result that has a status."""
    return HttpResponse(result.body or bytes(result.body_binary or b""), status=result.status,
                        headers=json.loads(result.headers or "{}"))


def idempotent(required: bool = True) -> Callable[[View], View]:
    """Run a view's method once for each key, in one transaction with that key.

    An error, raised or returned, undoes the view's writes and frees the key for a corrected
    request.  Any other response is stored, and replayed byte for byte.
    """
    def decorate(method: View) -> View:
        @functools.wraps(method)
        def wrapper(view: APIView, request: Request, *args: Any, **kwargs: Any) -> HttpResponse:
            with transaction.atomic(durable=True):
                result = reserve(request, required)
                if result.status is not None:
                    return answer(result)

                response = method(view, request, *args, **kwargs)
                if response.status_code >= 400:
                    transaction.set_rollback(True)
                elif result.outcome == "new":
                    if hasattr(response, "render"):
                        response = view.finalize_response(request, response).render()
                    complete(scope_of(request), result.key, response)
                return response
        return wrapper
    return decorate
