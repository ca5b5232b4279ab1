from types import SimpleNamespace
from typing import Any

from django.db import connection


def query(sql: str, *parameters: object) -> Any:
    """The first row of a query, with its columns as attributes."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        names = [column.name for column in cursor.description]
        return SimpleNamespace(**dict(zip(names, cursor.fetchone())))
