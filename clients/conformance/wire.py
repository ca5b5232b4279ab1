"""The network between an application and PostgreSQL.  It sees each statement, and can fail."""

import contextlib
import enum
import re
import socket
import threading
from typing import BinaryIO, Callable, Iterator

# These first messages ask for encryption.  The server declines, and another first message follows.
ENCRYPTION_REQUESTS = {80877103, 80877104}


class Fate(enum.Enum):
    DELIVERED = enum.auto()
    CUT_BEFORE = enum.auto()  # The connection breaks, and the server never sees the statement.
    CUT_AFTER = enum.auto()   # The server runs it, and the connection breaks before the answer.
    SILENCE = enum.auto()     # The connection stays open, and carries nothing more.


Judge = Callable[[str], Fate]


def messages(stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """The type and the whole bytes of each message of a client.  A first message has no type."""
    typed = 0
    while len(head := stream.read(typed + 4)) == typed + 4:
        message = head + stream.read(int.from_bytes(head[typed:], "big") - 4)
        yield head[:typed], message
        typed = typed or int.from_bytes(message[4:8], "big") not in ENCRYPTION_REQUESTS


def hang_up(end: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)


class Link:
    """One connection."""

    def __init__(self, client: socket.socket, wire: "Wire") -> None:
        self.client = client
        self.server = socket.socket(socket.AF_UNIX)
        self.wire = wire
        self.fate = Fate.DELIVERED
        self.prepared: dict[bytes, bytes] = {}
        self.portals: dict[bytes, bytes] = {}

    def serve(self) -> None:
        with self.client, self.server, self.client.makefile("rb") as stream:
            self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.connect(self.wire.server_socket)
            answering = threading.Thread(target=self.carry_answers, daemon=True)
            answering.start()
            with contextlib.suppress(OSError):
                self.carry_requests(stream)
            # The server runs what it has been sent, and then closes its end.
            hang_up(self.server, socket.SHUT_WR)
            answering.join()

    def carry_requests(self, stream: BinaryIO) -> None:
        for kind, message in messages(stream):
            if self.fate is Fate.CUT_AFTER:
                # Outside a transaction, it is the Sync after a statement that commits it.
                if kind == b"S":
                    self.server.sendall(message)
                return
            if self.fate is Fate.DELIVERED and (statement := self.statement_of(kind, message)):
                self.fate = self.wire.fate_of(statement.decode())
            if self.fate is Fate.CUT_BEFORE:
                return
            if self.fate is not Fate.SILENCE:
                self.wire.bytes_sent += len(message)
                self.server.sendall(message)
            if self.fate is Fate.CUT_AFTER and kind == b"Q":
                return

    def statement_of(self, kind: bytes, message: bytes) -> bytes | None:
        """The text that a Query or an Execute runs.  Parse and Bind say what that will be."""
        first, second, *_ = *message[5:].split(b"\0", 2), b""
        if kind == b"P":
            self.prepared[first] = second
        elif kind == b"B":
            self.portals[first] = self.prepared.get(second, b"")
        return first if kind == b"Q" else self.portals.get(first) if kind == b"E" else None

    def carry_answers(self) -> None:
        with contextlib.suppress(OSError):
            while data := self.server.recv(1 << 16):
                if self.fate is Fate.DELIVERED:
                    self.client.sendall(data)
        hang_up(self.client)


class Wire:
    """It listens on a port of loopback, and leads to the server's socket file."""

    def __init__(self, server_socket: str) -> None:
        self.server_socket = server_socket
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.reset()
        threading.Thread(target=self.accept, daemon=True).start()

    def reset(self) -> None:
        self.statements: list[str] = []
        self.judge: Judge = lambda statement: Fate.DELIVERED
        self.refusing = False
        self.bytes_sent = 0

    def close(self) -> None:
        hang_up(self.listener)
        self.listener.close()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                if self.refusing:
                    client.close()
                else:
                    threading.Thread(target=Link(client, self).serve, daemon=True).start()

    def fate_of(self, statement: str) -> Fate:
        self.statements.append(statement)
        return self.judge(statement)

    def doom(self, pattern: str, fate: Fate, times: int = 1) -> None:
        """Give that fate to the next statements that match."""
        fates = iter([fate] * times)
        self.judge = lambda statement: (next(fates, Fate.DELIVERED)
                                        if re.search(pattern, statement, re.I) else Fate.DELIVERED)

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, statement, re.I)) for statement in self.statements)
