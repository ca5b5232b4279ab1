"""Reservations: work that is all in the database, so one decorator makes it safe to retry."""

from django.db import transaction
from django.db.models import QuerySet, Sum
from django.shortcuts import get_object_or_404
from pg_idempotency.django import idempotent
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from .models import Event, Reservation
from .versions import VersionedView

SEATS_A_CUSTOMER = 10


class ReservationSerializer(serializers.ModelSerializer):
    seats = serializers.IntegerField(min_value=1, max_value=SEATS_A_CUSTOMER)
    proof = serializers.FileField(write_only=True, required=False)

    class Meta:
        model = Reservation
        fields = ["id", "event", "seats", "proof", "cancelled", "tickets"]
        read_only_fields = ["cancelled", "tickets"]


def seats_in(reservations: QuerySet) -> int:
    return reservations.filter(cancelled=False).aggregate(seats=Sum("seats"))["seats"]


def lock_reservation(request: Request, pk: int) -> Reservation:
    """Paying and cancelling take turns."""
    return get_object_or_404(Reservation.objects.select_for_update(no_key=True),
                             pk=pk, customer=request.user)


class Reservations(VersionedView):
    @idempotent(required=False)
    def post(self, request: Request, version: str) -> Response:
        serializer = ReservationSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        fields = serializer.validated_data
        event = Event.objects.select_for_update(no_key=True).get(pk=fields["event"].pk)
        reservation = serializer.save(customer=request.user,
                                      proof=fields["proof"].read() if "proof" in fields else None)

        # Raised or returned, an error takes the new row with it.
        if seats_in(event.reservation_set.filter(customer=request.user)) > SEATS_A_CUSTOMER:
            raise serializers.ValidationError({"seats": [f"At most {SEATS_A_CUSTOMER} in all."]})
        if seats_in(event.reservation_set) > event.capacity:
            return Response({"seats": ["Not enough are left."]}, 400)
        return Response(serializer.data, 201, headers={
            "Location": f"{request.path}{reservation.pk}/"})


class ReservationDetail(VersionedView):
    def get(self, request: Request, version: str, pk: int) -> Response:
        reservation = get_object_or_404(Reservation, pk=pk, customer=request.user)
        return Response(ReservationSerializer(reservation).data)

    @transaction.atomic
    def delete(self, request: Request, version: str, pk: int) -> Response:
        """Cancelling twice is the same as cancelling once, so this needs no key."""
        reservation = lock_reservation(request, pk)
        if reservation.is_paid_or_being_paid():
            return Response({"detail": "The reservation is paid, or being paid."}, 409)
        reservation.cancelled = True
        reservation.save(update_fields=["cancelled"])
        return Response(status=204)
