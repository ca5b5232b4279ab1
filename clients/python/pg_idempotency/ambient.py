"""Where the application's engine or connection leads, for the code that is running now."""

import contextlib
import contextvars
import enum
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .coroutines import spawn
from .errors import UsageError
from .statements import effects_of

if TYPE_CHECKING:
    from .transaction import Transaction

REPEATED = ("every attempt would repeat this write: make it in lease.transaction(), or call "
            "lease.begin() after the last step")


class To(enum.Enum):
    TRANSACTION = enum.auto()
    POOL = enum.auto()
    READING = enum.auto()  # The pool, but a write is refused.
    SPARE = enum.auto()  # A connection that can be had when the pool is full.
    NOWHERE = enum.auto()


@dataclass(eq=False)
class Lead:
    """Child tasks share their parent's lead, so they see it change when the transaction ends."""

    transaction: "Transaction"
    to: To
    after_commit: To = To.POOL
    after_rollback: To = To.NOWHERE

    def check(self, sql: object) -> None:
        """Refuse a statement of the application's that must not run now."""
        if self.to is To.NOWHERE:
            self.transaction.check_time()
            raise UsageError("the request that started this code has been rolled back, so its "
                             "queries are refused: use outside() for what must be written anyway")
        if self.to is To.READING and effects_of(sql).writes:
            raise UsageError(REPEATED)


current: contextvars.ContextVar[Lead | None] = contextvars.ContextVar("lead", default=None)


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """Inside this block, new sessions and Django's ORM write outside the request's transaction."""
    lead = current.get()
    with lead.transaction.leading(To.SPARE) if lead else contextlib.nullcontext():
        yield


def after_commit(callback: Callable[[], object]) -> None:
    """Call a function once the request has really committed, or now if there is no request."""
    lead = current.get()
    if lead and lead.to is To.READING:
        raise UsageError("nothing commits between the steps of a job: call after_commit() in "
                         "lease.transaction(), or after lease.begin()")
    if lead and (lead.to is To.TRANSACTION or lead.to is To.SPARE and lead.transaction.is_open):
        lead.transaction.after_commit(callback)
    elif not (lead and lead.to is To.NOWHERE) and inspect.isawaitable(result := callback()):
        spawn(result)
