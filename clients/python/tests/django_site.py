"""A Django project whose only view is the one that a test gives it."""

import os

import django
import pytest
from django.conf import settings
from django.db import connection
from django.http import JsonResponse
from django.test import Client
from django.urls import clear_url_caches, path

settings.configure(
    SECRET_KEY="test", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "pg_idempotency.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql",
                           "NAME": os.environ["PGDATABASE"]}})
django.setup()

from rest_framework.views import APIView  # noqa: E402

urlpatterns = []
ALICE = {"scope": lambda request: "alice"}

needs_psycopg3 = pytest.mark.skipif(os.environ.get("IDEM_DRIVER") == "psycopg2",
                                    reason="psycopg2 neither pipelines nor binds parameters")


def serve(view, **options):
    """Make a view the site's only one, and return a function that sends it a request."""
    urlpatterns[:] = [path("", view)]
    clear_url_caches()
    client = Client(headers={"Idempotency-Key": "k"}, **options)
    return lambda data="{}", kind="application/json", method="POST", **extra: client.generic(
        method, "/", data, kind, **extra)


def execute(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None


def insert(note="paid"):
    execute("INSERT INTO payments (note) VALUES (%s)", note)


def pay(*arguments):
    insert()
    return JsonResponse({}, status=201)


def api(method):
    return type("View", (APIView,), {"authentication_classes": [], "post": method}).as_view()


def is_replay(response):
    return response.get("Idempotent-Replayed") == "true"
