"""Payments in a distributed table."""

from typing import Any

from support.sql import Connection, row


def create_payments(db: Connection, tenant_type: str = "bigint") -> None:
    db.execute(f"""CREATE TABLE payments (tenant {tenant_type} NOT NULL,
                                          key text NOT NULL DEFAULT idem_current_key())""")
    db.execute("SELECT create_distributed_table('payments', 'tenant')")


def work(db: Connection, scope: str, key: str, ttl: str | None = None) -> Any:
    result = row(db, "SELECT * FROM idem_reserve(%s, %s, '', ttl => %s)", scope, key, ttl)
    if result.status is None:
        db.execute("INSERT INTO payments (tenant) VALUES (%s)", (scope.split("/")[0],))
        db.execute("SELECT idem_complete(%s, %s, 201, %s)", (scope, key, f"paid {key}"))
    return result.outcome


def pay(db: Connection, scope: str, key: str, ttl: str | None = None) -> Any:
    with db.transaction():
        return work(db, scope, key, ttl)
