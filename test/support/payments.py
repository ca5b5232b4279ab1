"""A payment, as an application makes it."""

from typing import Any

from support.sql import Connection, row, value

# It has no unique constraint, so that only the extension stands between a retry and a second row.
PAYMENTS = "CREATE TABLE payments (id serial, key text NOT NULL DEFAULT idem_current_key())"


def pay(db: Connection, key: str, request: str = "{}", ttl: str | None = None,
        scope: str = "alice") -> Any:
    """One whole request, with a row in "payments" as its work.  Returns the reservation."""
    with db.transaction():
        result = row(db, "SELECT * FROM idem_reserve(%s, %s, %s, ttl => %s)",
                     scope, key, request, ttl)
        if result.status is None:
            payment = value(db, "INSERT INTO payments DEFAULT VALUES RETURNING id")
            db.execute("SELECT idem_complete(%s, %s, 201, %s)", (scope, key, f"paid {payment}"))
        return result
