"""What SQLAlchemy takes for a DB-API connection, inside a wrapped handler."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .savepoints import Savepoints


class Member:
    """One user of the request's connection.  Its transactions are savepoints."""

    def __init__(self, real: Any, savepoints: "Savepoints") -> None:
        self.real = real
        self.savepoints = savepoints
        self.autocommit = False
        self.isolation_checked = "none"

    def cursor(self, *arguments: Any, **options: Any) -> "Cursor":
        return Cursor(self.real.cursor(*arguments, **options), self)

    def execute(self, *arguments: Any, **options: Any) -> Any:
        return self.cursor().execute(*arguments, **options)

    def commit(self) -> None:
        self.savepoints.commit(self)

    def rollback(self) -> None:
        self.savepoints.rollback(self)

    close = terminate = rollback

    def __getattr__(self, name: str) -> Any:
        # The real connection's settings cannot change in a transaction.  engines.py checks them.
        return (lambda *_, **__: None) if name.startswith("set_") else getattr(self.real, name)


class Cursor:
    def __init__(self, real: Any, member: Member) -> None:
        vars(self).update(real=real, member=member)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.real, name)
        return self.running(found) if name in ("execute", "executemany", "callproc", "copy",
                                               "copy_expert", "copy_from") else found

    def running(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def run(sql: object, *arguments: Any, **options: Any) -> Any:
            return self.member.savepoints.run(self.member, sql,
                                              lambda: method(sql, *arguments, **options))
        return run

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.real, name, value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.real

    def __enter__(self) -> "Cursor":
        return self

    def __exit__(self, *_: object) -> None:
        self.real.close()
