"""Writing SQL into the script that "alembic upgrade --sql" prints."""

from typing import Any

from sqlalchemy import ClauseElement, Executable
from sqlalchemy.ext.compiler import compiles


class Verbatim(Executable, ClauseElement):
    """SQL in which no colon or percent sign marks a parameter, as it would in text()."""

    inherit_cache = False

    def __init__(self, sql: str) -> None:
        self.sql = sql


@compiles(Verbatim)
def compile_verbatim(element: Verbatim, compiler: object, **options: object) -> str:
    return element.sql


def write(connection: Any, sql: str) -> None:
    connection.execute(Verbatim(sql))
