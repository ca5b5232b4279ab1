from typing import Any

from django.apps import AppConfig
from django.db import connections, router
from django.db.models.signals import pre_migrate

from ..installing import install


class IdempotencyConfig(AppConfig):
    name = "pg_idempotency.django"
    label = "pg_idempotency"

    def ready(self) -> None:
        pre_migrate.connect(install_or_update, sender=self)


def install_or_update(sender: AppConfig, using: str, **_: Any) -> None:
    """A migration would run only once, and not at all where migrations are turned off."""
    db = connections[using]
    if db.vendor == "postgresql" and router.allow_migrate(using, sender.label):
        with db.wrap_database_errors:
            install(db)
