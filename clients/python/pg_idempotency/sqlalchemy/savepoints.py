"""The members' transactions, as savepoints of the request's.

Savepoints nest, and transactions need not.  A member that has only read gives its savepoint up to
the next.  Members that have written must end in the reverse order of their beginning, or the
request fails.  A savepoint is not released until another is needed, which saves a round trip.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from .. import queries
from ..ambient import To, current
from ..errors import UsageError, sqlstate_of
from ..statements import effects_of
from ..transaction import ENDED, SWALLOWED, Transaction
from .members import Member
from .sessions import wait

T = TypeVar("T")

SIDE_BY_SIDE = ("two sessions or connections have uncommitted writes side by side, and one "
                "transaction cannot keep them apart: commit or close one before the other goes on")
UNDOES_OTHERS = ("this rollback would also undo what another session has committed since this one "
                 "wrote: commit the first before the second begins, or put that in outside()")


@dataclass(eq=False)
class Level:
    """One member's savepoint."""

    owner: Member | None  # None once it has committed.
    wrote: bool = False
    failed: bool = False
    calls: set[str] = field(default_factory=set)
    others: int = 0  # How many times another member has committed writes inside it.
    marks: dict[str, int] = field(default_factory=dict)  # "others" at the owner's own savepoints.


class Savepoints:
    """The methods are synchronous, as SQLAlchemy calls them."""

    def __init__(self, transaction: Transaction, writers: dict[str, bool]) -> None:
        self.transaction = transaction
        self.writers = writers  # Whether the function of a name may write.
        self.levels: list[Level] = []
        self.depth = 0  # How many savepoints the server has.  They are numbered from 1.
        self.is_fresh = False  # Nothing has run in the last of them.
        self.has_ended = False
        self.error: UsageError | None = None
        self.lock = asyncio.Lock() if transaction.is_async else threading.RLock()

    def opening(self) -> queries.Statement:
        """The first member's savepoint, which can travel with the reservation."""
        self.depth, self.is_fresh = 1, True
        return queries.savepoint(1)

    def run(self, member: Member, sql: object, execute: Callable[[], T]) -> T:
        """Run a member's statement inside its savepoint."""
        effects = effects_of(sql)
        with self.turn():
            self.check()
            assert self.transaction.driver
            if self.transaction.driver.state == "idle":
                self.fail(ENDED)
            if effects.commits:
                self.transaction.refuse_commit()
            if effects.isolation:
                self.require_isolation(effects.isolation)

            level = self.level_for(member, effects.writes or effects.savepoint is not None
                                   or effects.rolls_back_to is not None, effects.calls)
            if effects.savepoint:
                level.marks[effects.savepoint] = level.others
            if level.marks.get(effects.rolls_back_to or "", level.others) != level.others:
                self.fail(UNDOES_OTHERS)
            self.transaction.queried = True
            try:
                result = execute()
                level.failed = False
            except Exception as error:
                level.failed |= sqlstate_of(error) is not None
                if member.autocommit:
                    self.undo(member)
                raise
            if member.autocommit:
                self.keep(member)
            return result

    def commit(self, member: Member) -> None:
        with self.turn():
            if self.level_of(member):
                self.check()
                self.keep(member)

    def rollback(self, member: Member) -> None:
        if not self.has_ended and not self.transaction.timed_out:
            with self.turn():
                self.undo(member)

    def end(self, committing: bool) -> None:
        """Refuse all further statements.  Before a commit, raise if it would be a wrong one."""
        with self.turn():
            try:
                if committing:
                    self.check()
                    for level in self.levels:
                        if level.failed:
                            self.fail(SWALLOWED)
                        if level.owner and self.has_written(level):
                            self.fail("the handler answered while a session or a connection had "
                                      "writes that it had not committed")
            finally:
                self.has_ended = True

    def check(self) -> None:
        self.transaction.check_time()
        if self.has_ended:
            raise UsageError("this session or connection belongs to a request's transaction, "
                             "which has ended")
        if self.error:
            raise self.error
        if (lead := current.get()) and lead.to is To.SPARE:
            raise UsageError("this session or connection belongs to the request's transaction: "
                             "open a new one inside outside()")

    def require_isolation(self, level: str) -> None:
        wait(self.transaction.is_async, self.transaction.require_isolation(level))

    def fail(self, message: str) -> NoReturn:
        """The request fails, even if the application catches the error."""
        self.error = UsageError(message)
        raise self.error

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        if isinstance(self.lock, asyncio.Lock):
            wait(True, self.lock.acquire())
        else:
            self.lock.acquire()
        try:
            yield
        finally:
            self.lock.release()

    def send(self, *statements: queries.Statement) -> list[dict[str, str]]:
        return wait(self.transaction.is_async, self.transaction.send(*statements))

    def level_of(self, member: Member) -> Level | None:
        return next((level for level in reversed(self.levels) if level.owner is member), None)

    def level_for(self, member: Member, writes: bool, calls: frozenset[str]) -> Level:
        """Make the server's innermost savepoint the one in which a statement must run."""
        self.make_way(member)
        own, count = self.level_of(member), len(self.levels)
        if own and own is not self.levels[-1] and (writes or self.may_write(calls)):
            self.fail(SIDE_BY_SIDE)

        if own or not (self.is_fresh and self.depth == count + 1):
            statements = [queries.release(count + 1)] * (self.depth > count)
            if statements := statements + [queries.savepoint(count + 1)] * (not own):
                self.send(*statements)
        if not own:
            self.levels.append(Level(member))
        self.depth, self.is_fresh = len(self.levels), False

        level = self.levels[-1]
        level.wrote |= writes
        level.calls |= calls
        return level

    def make_way(self, member: Member) -> None:
        """Drop another member's savepoint from the top, if it has nothing to roll back."""
        if self.levels and (top := self.levels[-1]).owner is not member:
            if top.failed:
                self.fail("a statement has failed in another session or connection, which must "
                          "roll back before this one goes on")
            if not self.has_written(top):
                self.pop()

    def keep(self, member: Member) -> None:
        if level := self.level_of(member):
            if level.failed:
                self.fail(SWALLOWED)
            level.owner = None
            self.pop_committed()

    def undo(self, member: Member) -> None:
        driver, level = self.transaction.driver, self.level_of(member)
        if self.has_ended or not level or not driver or driver.state in ("idle", "lost"):
            return  # The request's own commit will fail.
        self.make_way(member)
        if level is not self.levels[-1]:
            self.fail(SIDE_BY_SIDE)
        if level.others:
            self.fail(UNDOES_OTHERS)
        try:
            self.send(queries.rollback_to(len(self.levels)))
        except BaseException:
            self.error = UsageError("a session or a connection could not be rolled back")
            raise
        self.depth, self.is_fresh = len(self.levels), True
        self.pop()

    def pop(self) -> None:
        self.levels.pop()
        self.pop_committed()

    def pop_committed(self) -> None:
        while self.levels and self.levels[-1].owner is None:
            level = self.levels.pop()
            if self.levels and self.has_written(level):
                self.levels[-1].others += 1

    def has_written(self, level: Level) -> bool:
        return level.wrote or self.may_write(level.calls)

    def may_write(self, calls: set[str] | frozenset[str]) -> bool:
        if unknown := sorted(calls - self.writers.keys()):
            found = {row["name"] for row in self.send(queries.writing_functions(unknown))}
            self.writers.update({name: name in found for name in unknown})
        return any(self.writers[name] for name in calls)
