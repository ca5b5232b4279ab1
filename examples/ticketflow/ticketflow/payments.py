"""Payments: a rollback does not undo a charge, so a payment is a job.

The view records a pending payment, which commits with the job's start.  The job then calls the
gateway in a step, and commits the result with its response.  After a crash, the client's retry or
"manage.py idempotency_work" runs the job again.
"""

import json
import urllib.error
import urllib.request

from django.conf import settings
from django.http import JsonResponse
from pg_idempotency import Lease
from pg_idempotency.django import leased
from rest_framework import exceptions, serializers
from rest_framework.request import Request

from .models import Payment
from .reservations import lock_reservation
from .sql import query
from .versions import VersionedView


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


def charge(downstream_key: str, payment: Payment) -> str | None:
    """Return the charge's id, or None for a decline.  If this raises, the client gets 503."""
    # The gateway's webhook may have told us the result, or a request whose key has expired.
    if payment.status != Payment.PENDING:
        return payment.charge

    body = {"amount_cents": payment.amount_cents, "card": payment.card, "reference": payment.pk}
    request = urllib.request.Request(
        settings.GATEWAY_URL + "/charges", json.dumps(body).encode(),
        {"Content-Type": "application/json", "Idempotency-Key": downstream_key})
    try:
        with urllib.request.urlopen(request, timeout=settings.GATEWAY_TIMEOUT) as response:
            return json.load(response)["id"]
    except urllib.error.HTTPError as error:
        if error.code == 402:
            return None
        raise


def pay(lease: Lease) -> JsonResponse:
    """The job.  Every attempt asks for the step, as a job that skips one it has begun is parked."""
    payment = Payment.objects.get(pk=lease.input)
    payment.charge = lease.step("charge", lambda key: charge(key, payment))

    lease.begin()
    payment.status = Payment.SUCCEEDED if payment.charge else Payment.DECLINED
    payment.save(update_fields=["status", "charge"])
    return JsonResponse(PaymentSerializer(payment).data, status=201 if payment.charge else 402)


class Payments(VersionedView):
    @leased("payment", pay)
    def post(self, request: Request, version: str, pk: int) -> int:
        """Return the job's input, the payment's id.  An exception here leaves the key free."""
        serializer = CardSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        card = serializer.validated_data["card"]
        reservation = lock_reservation(request, pk)
        key = query("SELECT idem_current_key() AS key").key

        # The key has expired, but its payment remembers it.
        if earlier := reservation.payments.filter(idempotency_key=key).first():
            if earlier.card != card:
                raise KeyReused
            return earlier.pk

        if reservation.cancelled or reservation.is_paid_or_being_paid():
            raise NotPayable
        return reservation.payments.create(
            customer=request.user, idempotency_key=key, card=card,
            amount_cents=reservation.seats * reservation.event.price_cents).pk
