from django.conf import settings
from django.db import models


class Event(models.Model):
    name = models.CharField(max_length=200)
    capacity = models.PositiveIntegerField()
    price_cents = models.PositiveIntegerField()


class Reservation(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    event = models.ForeignKey(Event, models.PROTECT)
    seats = models.PositiveIntegerField()
    proof = models.BinaryField(null=True)  # An uploaded document, such as a student card.
    cancelled = models.BooleanField(default=False)

    def is_paid_or_being_paid(self) -> bool:
        return self.payments.exclude(status=Payment.DECLINED).exists()


class Payment(models.Model):
    """Keys expire and payments do not, so these constraints are a second layer."""

    PENDING, SUCCEEDED, DECLINED = "pending", "succeeded", "declined"

    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    reservation = models.ForeignKey(Reservation, models.PROTECT, related_name="payments")
    idempotency_key = models.CharField(max_length=255)
    card = models.CharField(max_length=100)  # The gateway's token for it.
    amount_cents = models.PositiveBigIntegerField()
    status = models.CharField(max_length=10, default=PENDING)
    charge = models.CharField(max_length=100, null=True)

    class Meta:
        constraints = [
            # Once a key has expired, it may pay for another reservation.
            models.UniqueConstraint(fields=["reservation", "idempotency_key"],
                                    name="one_payment_a_key"),
            # Two browser tabs send two keys.  A pending payment counts, as it may have charged.
            models.UniqueConstraint(fields=["reservation"], condition=~models.Q(status="declined"),
                                    name="one_payment_a_reservation"),
        ]


class Ticket(models.Model):
    reservation = models.ForeignKey(Reservation, models.PROTECT, related_name="tickets")
    number = models.PositiveIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["reservation", "number"], name="one_ticket_a_seat"),
        ]
