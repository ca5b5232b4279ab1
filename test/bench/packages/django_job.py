"""A job that makes one call and then writes a row, in Django.  It runs on 1.1.0 too."""

from typing import Any

from django.http import JsonResponse
from django.urls import path
from django_shop import Payment, application, urlpatterns

from pg_idempotency.django import leased

__all__ = ["application"]


def write(request: object) -> None:
    Payment.objects.create(amount=42)


def pay(lease: Any) -> JsonResponse:
    charge = lease.step("charge", str)
    lease.begin()
    Payment.objects.create(amount=42)
    return JsonResponse({"id": charge}, status=201)


job = leased("payment", pay, scope=lambda _: "user-1")
urlpatterns += [path("plain", job(lambda request: None)), path("writing", job(write))]
