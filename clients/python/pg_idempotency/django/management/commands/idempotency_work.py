from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import DEFAULT_DB_ALIAS

from pg_idempotency.django import worker


class Command(BaseCommand):
    help = "Finish the jobs that fail or are abandoned. SIGTERM lets the running ones end."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--concurrency", type=int, default=4, help="jobs at a time")
        parser.add_argument("--database", default=DEFAULT_DB_ALIAS)

    def handle(self, *args: Any, concurrency: int, database: str, **options: Any) -> None:
        worker(concurrency=concurrency, using=database).run()
