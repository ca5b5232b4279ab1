import json
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import connection

from ticketflow.idempotency import query
from ticketflow.payments import finish


class Command(BaseCommand):
    help = "Finish the payments whose lease has lapsed. Run it every minute or so."

    def handle(self, *args: Any, **options: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SELECT scope, key FROM idem_abandoned() WHERE progress ? 'payment'")
            abandoned = cursor.fetchall()

        unfinished = 0
        for scope, key in abandoned:
            lease = query("SELECT * FROM idem_resume(%s, %s, %s)",
                          scope, key, settings.PAYMENT_LEASE)
            if lease.outcome == "resumed":  # Otherwise the client's own retry came first.
                payment = json.loads(lease.progress)["payment"]
                status = finish(scope, key, lease.token, payment).status_code
                self.stdout.write(f"payment {payment}, attempt {lease.attempt}: {status}")
                unfinished += status >= 500
        if unfinished:
            raise CommandError(f"{unfinished} left for the next run")
