"""The catalogue: cached reads, and a PUT that needs no key because it is idempotent by nature."""

import json
from decimal import Decimal
from typing import Any, Callable

from django.db import transaction
from django.http import HttpResponse, HttpResponseNotModified
from django.shortcuts import get_object_or_404
from rest_framework import permissions, serializers
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from .models import Event
from .sql import query
from .versions import VersionedView


class EventV2(serializers.ModelSerializer):
    class Meta:
        model = Event
        fields = ["id", "name", "capacity", "price_cents"]


class Price(serializers.DecimalField):
    def to_representation(self, cents: int) -> str:
        return super().to_representation(Decimal(cents) / 100)

    def to_internal_value(self, data: object) -> int:
        return int(super().to_internal_value(data) * 100)


class EventV1(serializers.ModelSerializer):
    """The one breaking change: v1 has "price": "42.00" where v2 has "price_cents": 4200."""

    price = Price(source="price_cents", max_digits=9, decimal_places=2, min_value=0)

    class Meta:
        model = Event
        fields = ["id", "name", "capacity", "price"]


SERIALIZERS: dict[str, type[serializers.ModelSerializer]] = {"v1": EventV1, "v2": EventV2}


def render(version: str, events: Any, many: bool = False) -> str:
    return JSONRenderer().render(SERIALIZERS[version](events, many=many).data).decode()


def etag_of(body: str) -> str:
    return query("SELECT idem_etag(%s) AS etag", body).etag


def precondition(request: Request, etag: str) -> int | None:
    """304, 412, or None to go on."""
    return query("SELECT idem_http_precondition(%s, %s, %s, %s) AS status", request.method, etag,
                 request.headers.get("If-None-Match"), request.headers.get("If-Match")).status


def conditional_get(request: Request, body: str, etag: str) -> HttpResponse:
    status = precondition(request, etag)
    if status == 412:
        return HttpResponse(status=412)
    # With no max_age, a client may keep the body but asks every time whether it is still good.
    caching = query("SELECT idem_http_cache_headers('public', etag => %s) AS headers", etag)
    headers = json.loads(caching.headers)
    if status == 304:
        return HttpResponseNotModified(headers=headers)
    return HttpResponse(body, content_type="application/json", headers=headers)


def cached(key: str, compute: Callable[[], str]) -> Any:
    """Cache-aside.  A trigger on the events table invalidates the tag, whoever writes to it."""
    entry = query("SELECT * FROM idem_cache_get('catalogue', %s, '{events}', wait => '2 s')", key)
    if entry.outcome in ("hit", "stale"):
        return entry

    try:
        entry.value = compute()
    except Exception:
        if entry.outcome == "fill":
            query("SELECT idem_cache_release('catalogue', %s, %s)", key, entry.token)
        raise
    if entry.outcome == "fill":
        query("SELECT idem_cache_put('catalogue', %s, %s, %s, '10 min', stale => '1 min')",
              key, entry.token, entry.value)
    entry.etag = etag_of(entry.value)
    return entry


class StaffWrites(permissions.BasePermission):
    def has_permission(self, request: Request, view: VersionedView) -> bool:
        return request.method in permissions.SAFE_METHODS or request.user.is_staff


class Catalogue(VersionedView):
    permission_classes = [StaffWrites]

    def get(self, request: Request, version: str) -> HttpResponse:
        entry = cached(version, lambda: render(version, Event.objects.order_by("pk"), many=True))
        response = conditional_get(request, entry.value, entry.etag)
        response["X-Cache"] = entry.outcome
        return response


class EventDetail(VersionedView):
    permission_classes = [StaffWrites]

    def get(self, request: Request, version: str, pk: int) -> HttpResponse:
        body = render(version, get_object_or_404(Event, pk=pk))
        return conditional_get(request, body, etag_of(body))

    @transaction.atomic
    def put(self, request: Request, version: str, pk: int) -> HttpResponse:
        # The lock keeps the event as it is between the comparison and the write.
        event = get_object_or_404(Event.objects.select_for_update(no_key=True), pk=pk)
        if "If-Match" not in request.headers:
            return Response({"detail": "Send the event's ETag, or *, in If-Match."}, 428)
        if status := precondition(request, etag_of(render(version, event))):
            return Response({"detail": "The event is not as you expect. Get it again."}, status)

        serializer = SERIALIZERS[version](event, data=request.data)
        serializer.is_valid(raise_exception=True)
        serializer.save()
        return Response(serializer.data)
