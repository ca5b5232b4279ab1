"""Payments: a rollback does not undo a charge, so the key is taken as a lease.

1. One transaction takes the lease and records a pending payment.
2. The gateway is called, outside any transaction, with a key that every attempt shares.
3. Another transaction records the result and completes the key.

After a crash, the client's retry or "manage.py finish_payments" goes on from step 2.
"""

import http.client
import json
import logging
import urllib.error
import urllib.request

from django.conf import settings
from django.db import DatabaseError, transaction
from django.http import HttpResponse, JsonResponse
from rest_framework import exceptions, serializers
from rest_framework.request import Request

from .idempotency import answer, complete, query, reserve, scope_of
from .models import Payment
from .reservations import lock_reservation
from .versions import VersionedView

logger = logging.getLogger(__name__)

LEASE_LOST = "ID004"


class NotPayable(exceptions.APIException):
    status_code = 409
    default_detail = "The reservation is cancelled, paid, or being paid under another key."


class KeyReused(exceptions.APIException):
    status_code = 422
    default_detail = "This Idempotency-Key was used for another payment."


class PaymentSerializer(serializers.ModelSerializer):
    class Meta:
        model = Payment
        fields = ["id", "reservation", "amount_cents", "status", "charge"]


class CardSerializer(serializers.Serializer):
    card = serializers.CharField(max_length=100)


class Payments(VersionedView):
    def post(self, request: Request, version: str, pk: int) -> HttpResponse:
        scope = scope_of(request)
        with transaction.atomic(durable=True):
            lease = reserve(request, lease=settings.PAYMENT_LEASE)
            if lease.status is not None:
                return answer(lease)
            if lease.outcome == "resumed":
                progress = json.loads(lease.progress)
            else:
                progress = {"payment": record_payment(request, pk, lease.key).pk}
                query("SELECT idem_checkpoint(%s, %s, %s, %s)",
                      scope, lease.key, lease.token, json.dumps(progress))
        return finish(scope, lease.key, lease.token, progress["payment"])


def record_payment(request: Request, pk: int, key: str) -> Payment:
    """Step 1.  Whatever this raises rolls the lease back too."""
    serializer = CardSerializer(data=request.data)
    serializer.is_valid(raise_exception=True)
    card = serializer.validated_data["card"]
    reservation = lock_reservation(request, pk)

    # The key has expired, but its payment remembers it.
    if earlier := Payment.objects.filter(customer=request.user, idempotency_key=key).first():
        if (earlier.reservation_id, earlier.card) != (pk, card):
            raise KeyReused
        return earlier

    if reservation.cancelled or reservation.is_paid_or_being_paid():
        raise NotPayable
    return reservation.payments.create(
        customer=request.user, idempotency_key=key, card=card,
        amount_cents=reservation.seats * reservation.event.price_cents)


def charge(scope: str, key: str, payment: Payment) -> str | None:
    """Step 2.  Returns the charge's id, or None if the card was declined."""
    downstream = query("SELECT idem_downstream_key(%s, %s, 'charge') AS key", scope, key)
    body = {"amount_cents": payment.amount_cents, "card": payment.card, "reference": payment.pk}
    request = urllib.request.Request(
        settings.GATEWAY_URL + "/charges", json.dumps(body).encode(),
        {"Content-Type": "application/json", "Idempotency-Key": str(downstream.key)})
    try:
        with urllib.request.urlopen(request, timeout=settings.GATEWAY_TIMEOUT) as response:
            return json.load(response)["id"]
    except urllib.error.HTTPError as error:
        if error.code == 402:
            return None
        raise


def retry_later(status: int, detail: str) -> HttpResponse:
    return JsonResponse({"detail": detail + " Retry with the same Idempotency-Key."},
                        status=status, headers={"Retry-After": "1"})


def attempt(scope: str, key: str, token: int, payment: Payment) -> HttpResponse:
    if payment.status == Payment.PENDING:
        try:
            payment.charge = charge(scope, key, payment)
        except (OSError, http.client.HTTPException) as error:
            # The card may have been charged, so the key must not be released.  Ending the lease
            # lets a retry resume at once.
            logger.warning("no result for payment %s: %s", payment.pk, error)
            query("SELECT idem_checkpoint(%s, %s, %s, lease => '0')", scope, key, token)
            return retry_later(503, "The gateway gave no result.")
        payment.status = Payment.SUCCEEDED if payment.charge else Payment.DECLINED

    # Step 3.  A declined card is a final answer too.
    response = JsonResponse(PaymentSerializer(payment).data, status=201 if payment.charge else 402)
    with transaction.atomic(durable=True):
        payment.save(update_fields=["status", "charge"])
        complete(scope, key, response, token)
    return response


def finish(scope: str, key: str, token: int, payment_id: int) -> HttpResponse:
    """Steps 2 and 3, for whoever holds the lease."""
    try:
        return attempt(scope, key, token, Payment.objects.get(pk=payment_id))
    except DatabaseError as error:
        diagnosis = getattr(error.__cause__, "diag", None)
        if diagnosis and diagnosis.sqlstate == LEASE_LOST:
            return retry_later(409, "Another attempt has taken this payment over.")
        raise
