"""An application on the Python package of 1.1.0.  A charge's first attempt dies after its step."""

import os
from typing import Any
from wsgiref.simple_server import make_server

import psycopg
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import JsonResponse
from django.urls import path
from pg_idempotency import install
from pg_idempotency.django import idempotent, leased

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATABASES={"default": {
    "ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"],
    "CONN_MAX_AGE": None}})
with psycopg.connect() as db:
    install(db)


def record() -> Any:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO payments DEFAULT VALUES RETURNING id")
        return cursor.fetchone()[0]


def charge(lease: Any) -> JsonResponse:
    charged_in = lease.step("charge", lambda key: lease.attempt)
    if lease.attempt == 1:
        return JsonResponse({}, status=503)
    lease.begin()
    record()
    return JsonResponse({"chargedIn": charged_in}, status=201)


@idempotent(scope=lambda request: "python")
def pay(request: object) -> JsonResponse:
    return JsonResponse({"id": record()}, status=201)


@leased("charge", charge, scope=lambda request: "python")
def pay_by_card(request: object) -> object:
    return {}


urlpatterns = [path("payments", pay), path("charges", pay_by_card)]
make_server("127.0.0.1", int(os.environ["PORT"]), get_wsgi_application()).serve_forever()
