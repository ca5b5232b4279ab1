"""The gateway's webhook, which is signed as Standard Webhooks says and delivered at least once."""

import json
from typing import Any

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from .idempotency import answer, complete, query
from .models import Payment, Ticket


@csrf_exempt
@require_POST
@transaction.atomic(durable=True)
def gateway(request: HttpRequest) -> HttpResponse:
    """An exception rolls back the event's id with the work, so the redelivery starts afresh."""
    result = query("SELECT * FROM idem_webhook_receive('gateway', 'standard', %s, %s, %s)",
                   json.dumps(dict(request.headers)), request.body, settings.WEBHOOK_SECRETS)
    if result.status is not None:
        return answer(result)

    response = HttpResponse("ok\n", content_type="text/plain")
    if result.outcome == "new":
        event = json.loads(request.body)
        if event["type"] == "charge.succeeded":
            issue_tickets(event["data"])
        complete("gateway", result.key, response)
    return response


def issue_tickets(charge: dict[str, Any]) -> None:
    # The event can arrive before the gateway's own answer, or instead of it.
    payment = Payment.objects.get(pk=charge["reference"])
    payment.status, payment.charge = Payment.SUCCEEDED, charge["id"]
    payment.save(update_fields=["status", "charge"])
    Ticket.objects.bulk_create(Ticket(reservation=payment.reservation, number=seat + 1)
                               for seat in range(payment.reservation.seats))
