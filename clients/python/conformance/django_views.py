"""The routes of the conformance application in Django REST framework."""

import contextlib
import contextvars
import json
from typing import Any, Callable

from django.contrib.auth.models import AnonymousUser, User
from django.db import DatabaseError, connection, models, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import api_view, authentication_classes
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

import shop
from pg_idempotency import Lease
from pg_idempotency.django import finish_abandoned, idempotent, leased, webhook

switch: contextvars.ContextVar[str | None] = contextvars.ContextVar("switch")


class Payment(models.Model):
    note = models.TextField()
    switch = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "payments"


def echo(handle: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def middleware(request: HttpRequest) -> HttpResponse:
        switch.set(request.headers.get("X-Do"))
        if switch.get() == "drain":
            request.read()
        response = handle(request)
        for name, echoed in shop.ECHOED.items():
            if name in request.headers:
                response[echoed] = request.headers[name]
        return response
    return middleware


class Bearer(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[object, None]:
        caller = shop.caller_of(request.headers.get("Authorization"))
        if caller is None:
            raise exceptions.AuthenticationFailed
        return User(pk=int(caller)) if caller else AnonymousUser(), None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def pay(note: str) -> dict[str, Any]:
    return {"id": Payment.objects.create(note=note, switch=switch.get()).pk, "note": note}


def note_of(request: Request) -> str:
    note = request.data.get("note") if isinstance(request.data, dict) else None
    if not isinstance(note, str):
        raise exceptions.ValidationError({"note": ["Must be a string."]})
    return note


def payments(request: Request) -> HttpResponse:
    if request.method == "GET":
        return Response({})
    payment, do = pay(note_of(request)), switch.get()
    if do == "throw-http":
        raise exceptions.PermissionDenied
    if do in shop.SQL:
        with contextlib.suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute(shop.SQL[do])
    if do == "after":
        transaction.on_commit(lambda: shop.gateway("after"))
    if do == "stream":
        return StreamingHttpResponse(["one", "two"], status=201)
    if answer := shop.unusual_answer(do, payment):
        return HttpResponse(answer.body, status=answer.status, headers=answer.headers)
    response = Response(payment, shop.status_for(do, 201),
                        headers={"Location": f"/payments/{payment['id']}", "Link": "</a>, </b>"})
    response.set_cookie("seen", payment["id"])
    return response


class Raw(APIView):
    authentication_classes = [Bearer]

    @idempotent()
    def post(self, request: Request) -> HttpResponse:
        payment = pay(str(len(request.body)))
        return HttpResponse(request.body, "application/octet-stream", 201,
                            headers={"Location": f"/payments/{payment['id']}"})


@idempotent()
def form(request: Request) -> Response:
    text = request.FILES["file"].read().decode() if "file" in request.FILES else ""
    return Response(pay(note_of(request) + text), 201)


def charge(lease: Lease) -> JsonResponse:
    authorized = lease.step("authorize", lambda key: shop.gateway("authorize", key))
    if authorized and authorized.get("declined"):
        return JsonResponse({}, status=402)
    captured = lease.step("capture", lambda key: shop.gateway("capture", key))
    lease.begin()
    return JsonResponse({**pay(lease.input["note"]), "authorize": authorized, "capture": captured},
                        status=201)


@leased("charge", charge)
def charges(request: Request) -> dict[str, str]:
    return {"note": note_of(request)}


def finish(request: HttpRequest) -> JsonResponse:
    finish_abandoned()
    return JsonResponse({})


@webhook(**shop.WEBHOOK)
def hook(request: HttpRequest) -> JsonResponse:
    payment = pay(json.loads(request.body)["note"])
    return JsonResponse({"id": payment["id"]}, status=shop.status_for(switch.get(), 200))


def api(view: Callable[[Request], object]) -> Any:
    return api_view(["GET", "POST", "PATCH"])(authentication_classes([Bearer])(view))


urlpatterns = [
    path("payments", api(idempotent()(payments))),
    path("options", api(idempotent(required=False, **shop.OPTIONS)(payments))),
    path("raw", Raw.as_view()),
    path("form", api(form)),
    path("charges", api(charges)),
    path("finish", finish),
    path("webhook", hook),
]
