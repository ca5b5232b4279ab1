from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.db import connection

from ticketflow.events import SERIALIZERS


class Command(BaseCommand):
    help = "Print who still calls a version of the API."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("api_version", choices=SERIALIZERS)
        parser.add_argument("--days", type=int, default=30, help="how far to look back")

    def handle(self, *args: Any, api_version: str, days: int, **options: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("""SELECT client, sum(requests), max(last_seen_at)
                              FROM idem_api_usage(now() - make_interval(days => %s))
                              WHERE version = %s GROUP BY client ORDER BY 2 DESC, 1""",
                           [days, api_version])
            self.stdout.write(f"{'client':<20} {'requests':>9}  last seen (UTC)")
            for client, requests, last_seen in cursor:
                self.stdout.write(f"{client:<20} {requests:>9}  {last_seen:%Y-%m-%d %H:%M}")
