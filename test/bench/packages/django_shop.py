"""One payment in Django REST framework, with and without protection."""

import os
from typing import Any, Callable

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import models, transaction
from django.urls import path

from pg_idempotency.django import idempotent

settings.configure(
    SECRET_KEY="benchmark", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql",
                           "NAME": os.environ["PGDATABASE"], "CONN_MAX_AGE": None}},
    REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None,
                    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]})
application = get_wsgi_application()

# REST framework reads the settings when it is imported.
from rest_framework.decorators import api_view  # noqa: E402
from rest_framework.response import Response  # noqa: E402


class Payment(models.Model):
    customer = models.TextField()
    amount = models.IntegerField()

    class Meta:
        app_label = "shop"
        db_table = "payments"


def pay(request: Any) -> Response:
    given = {name: request.data[name] for name in ("customer", "amount")}
    return Response({"id": Payment.objects.create(**given).pk, **given}, 201)


def view(handler: Callable[[Any], Response]) -> Any:
    return api_view(["POST"])(handler)


protected = idempotent(scope=lambda _: "user-1")(pay)
urlpatterns = [
    path("unprotected", view(transaction.atomic(pay))),
    path("idempotent", view(protected)),
    path("nested", transaction.atomic(view(protected))),  # as ATOMIC_REQUESTS would have it
]
