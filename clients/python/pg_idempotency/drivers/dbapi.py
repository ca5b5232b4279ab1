"""What the drivers share that have a DB-API connection, and cannot pipeline."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ..queries import BEGIN, COMMIT, ROLLBACK, Statement
from .base import Driver, Row


class Dbapi(Driver):
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @abstractmethod
    def execute(self, statement: Statement) -> Any:
        """Run a statement, and return its cursor."""

    def send_each(self, statements: Sequence[Statement]) -> list[Row]:
        rows: list[Row] = []
        for statement in statements:
            # Unless it is in autocommit, the connection keeps its own account of transactions.
            if self.connection.autocommit or statement not in (BEGIN, COMMIT, ROLLBACK):
                cursor = self.execute(statement)
                if cursor.description and not rows:
                    names = [column[0] for column in cursor.description]
                    rows = [dict(zip(names, row)) for row in cursor.fetchall()]
                cursor.close()
            elif statement is COMMIT:
                self.connection.commit()
            elif statement is ROLLBACK:
                self.connection.rollback()
        return rows
