from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ticketflow", "0002_idempotency")]

    operations = [
        migrations.RemoveConstraint("payment", "one_payment_a_key"),
        migrations.AddConstraint("payment", models.UniqueConstraint(
            fields=["reservation", "idempotency_key"], name="one_payment_a_key")),
    ]
