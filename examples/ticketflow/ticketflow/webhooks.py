"""The gateway's webhook, which is signed as Standard Webhooks says and delivered at least once."""

import json
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_POST
from pg_idempotency.django import webhook

from .models import Payment, Ticket


@require_POST
@webhook(scope="gateway", provider="standard", secrets=settings.WEBHOOK_SECRETS)
def gateway(request: HttpRequest) -> HttpResponse:
    """An exception rolls back the event's id with the work, so the redelivery starts afresh."""
    event = json.loads(request.body)
    if event["type"] == "charge.succeeded":
        issue_tickets(event["data"])
    return HttpResponse("ok\n", content_type="text/plain")


def issue_tickets(charge: dict[str, Any]) -> None:
    # The event can arrive before the gateway's own answer, or instead of it.
    payment = Payment.objects.get(pk=charge["reference"])
    payment.status, payment.charge = Payment.SUCCEEDED, charge["id"]
    payment.save(update_fields=["status", "charge"])
    Ticket.objects.bulk_create(Ticket(reservation=payment.reservation, number=seat + 1)
                               for seat in range(payment.reservation.seats))
