from django.conf import settings
from django.db import migrations, models


def primary_key() -> tuple[str, models.Field]:
    return "id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False,
                                     verbose_name="ID")


class Migration(migrations.Migration):
    initial = True
    dependencies = [migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel("Event", [
            primary_key(),
            ("name", models.CharField(max_length=200)),
            ("capacity", models.PositiveIntegerField()),
            ("price_cents", models.PositiveIntegerField()),
        ]),
        migrations.CreateModel("Reservation", [
            primary_key(),
            ("customer", models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)),
            ("event", models.ForeignKey("ticketflow.Event", models.PROTECT)),
            ("seats", models.PositiveIntegerField()),
            ("proof", models.BinaryField(null=True)),
            ("cancelled", models.BooleanField(default=False)),
        ]),
        migrations.CreateModel("Payment", [
            primary_key(),
            ("customer", models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)),
            ("reservation", models.ForeignKey("ticketflow.Reservation", models.PROTECT,
                                              related_name="payments")),
            ("idempotency_key", models.CharField(max_length=255)),
            ("card", models.CharField(max_length=100)),
            ("amount_cents", models.PositiveBigIntegerField()),
            ("status", models.CharField(max_length=10, default="pending")),
            ("charge", models.CharField(max_length=100, null=True)),
        ]),
        migrations.CreateModel("Ticket", [
            primary_key(),
            ("reservation", models.ForeignKey("ticketflow.Reservation", models.PROTECT,
                                              related_name="tickets")),
            ("number", models.PositiveIntegerField()),
        ]),
        migrations.AddConstraint("Payment", models.UniqueConstraint(
            fields=["customer", "idempotency_key"], name="one_payment_a_key")),
        migrations.AddConstraint("Payment", models.UniqueConstraint(
            fields=["reservation"], condition=~models.Q(status="declined"),
            name="one_payment_a_reservation")),
        migrations.AddConstraint("Ticket", models.UniqueConstraint(
            fields=["reservation", "number"], name="one_ticket_a_seat")),
    ]
