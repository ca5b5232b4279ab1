"""Many connections from one thread, straight on libpq, so that the server gets most of the CPU.

A client is a generator.  It yields a socket to wait for input, or a number of seconds to sleep.
"""

import heapq
import selectors
import time
from typing import Any, Generator, Iterable, TypeVar

import psycopg
from psycopg import pq

T = TypeVar("T")
Task = Generator[int | float, None, T]

# In place of a SQLSTATE.
DISCONNECTED = "disconnected"
UNCONFIRMED = "unconfirmed"

HANG = 120


class Failed(Exception):
    def __init__(self, sqlstate: str, message: str = "") -> None:
        self.sqlstate = sqlstate
        self.message = message


def error_of(result: Any) -> Failed:
    sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE)
    return Failed(sqlstate.decode() if sqlstate else DISCONNECTED, result.error_message.decode())


class Wire:
    """A connection on which a commit counts only if the synchronous standby confirmed it."""

    def __init__(self, dsn: str) -> None:
        self.libpq = pq.PGconn.connect(dsn.encode())
        if self.libpq.status != pq.ConnStatus.OK:
            self.libpq.finish()
            raise Failed(DISCONNECTED)
        self.socket = self.libpq.socket
        self.libpq.notice_handler = self.notice
        self.failure: Failed | None = None

    def notice(self, result: Any) -> None:
        # After a cancelled wait COMMIT succeeds, and only this warning tells the difference.
        if b"wait for synchronous replication" in result.error_message:
            self.failure = Failed(UNCONFIRMED)

    def in_transaction(self) -> bool:
        return bool(self.libpq.transaction_status != pq.TransactionStatus.IDLE)

    def send(self, statements: str) -> Task[bytes]:
        """Run statements in one round trip, and return the first value of the last one."""
        last = None
        self.failure = None
        try:
            self.libpq.send_query(statements.encode())
            while True:
                while self.libpq.is_busy():
                    yield self.socket
                    self.libpq.consume_input()
                if not (result := self.libpq.get_result()):
                    break
                last = result
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    self.failure = self.failure or error_of(result)
        except psycopg.OperationalError:
            self.failure = self.failure or Failed(DISCONNECTED)
        if self.failure:
            raise self.failure
        return last.get_value(0, 0) or b"" if last and last.ntuples else b""


def run_all(tasks: Iterable[Task[None]]) -> None:
    sleeping = [(0.0, id(task), task) for task in tasks]
    heapq.heapify(sleeping)
    with selectors.PollSelector() as waiting:
        while sleeping or waiting.get_map():
            events = waiting.select(sleeping[0][0] - time.monotonic() if sleeping else HANG)
            if not events and not sleeping:
                raise TimeoutError(f"no client has had an answer for {HANG} s")
            ready = [waiting.unregister(event.fd).data for event, _ in events]
            now = time.monotonic()
            while sleeping and sleeping[0][0] <= now:
                ready.append(heapq.heappop(sleeping)[2])
            for task in ready:
                wish = next(task, None)
                if isinstance(wish, int):
                    waiting.register(wish, selectors.EVENT_READ, task)
                elif wish is not None:
                    heapq.heappush(sleeping, (now + wish, id(task), task))
