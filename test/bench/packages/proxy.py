"""A TCP proxy on loopback that stands in for a network: it delays bytes and counts round trips."""

import collections
import contextlib
import multiprocessing
import os
import select
import socket
import time
from typing import Any, Iterator

ROUND_TRIP = 0.002


class Proxy:
    def __init__(self, listener: socket.socket, server_port: int) -> None:
        self.listener = listener
        self.server_port = server_port
        self.port: int = listener.getsockname()[1]
        self.trips: Any = multiprocessing.RawValue("q")
        self.other_end: dict[socket.socket, socket.socket] = {}
        # For each client, whether it has been sent anything since it last spoke.
        self.answered: dict[socket.socket, bool] = {}
        # Bytes on their way, in the order in which they are due.  No bytes mean the end.
        self.in_flight: collections.deque[tuple[float, socket.socket, bytes]] = collections.deque()

    def accept(self) -> None:
        client = self.listener.accept()[0]
        server = socket.create_connection(("127.0.0.1", self.server_port))
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.other_end |= {client: server, server: client}
        self.answered[client] = True

    def receive(self, source: socket.socket) -> None:
        """Whatever a client sends before it hears from the server belongs to one round trip."""
        data = b""
        with contextlib.suppress(OSError):
            data = source.recv(1 << 16)
        self.in_flight.append((time.monotonic() + ROUND_TRIP / 2, self.other_end[source], data))
        if not data:
            del self.other_end[source]
        elif self.answered.get(source):
            self.answered[source] = False
            self.trips.value += 1

    def deliver(self, target: socket.socket, data: bytes) -> None:
        with contextlib.suppress(OSError):
            if data:
                target.sendall(data)
            else:
                target.shutdown(socket.SHUT_WR)
        if target in self.answered:
            self.answered[target] = True

    def serve(self, parent: int) -> None:
        while os.getppid() == parent:
            # Unlike poll() and epoll(), select() takes a timeout finer than a millisecond.
            timeout = max(self.in_flight[0][0] - time.monotonic(), 0) if self.in_flight else 1
            for ready in select.select([self.listener, *self.other_end], [], [], timeout)[0]:
                if ready is self.listener:
                    self.accept()
                else:
                    self.receive(ready)
            while self.in_flight and self.in_flight[0][0] <= time.monotonic():
                self.deliver(*self.in_flight.popleft()[1:])


@contextlib.contextmanager
def proxy_to(server_port: int) -> Iterator[Proxy]:
    """It runs in a process of its own, so that our threads cannot make it late."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = Proxy(listener, server_port)
        process = multiprocessing.get_context("fork").Process(target=proxy.serve,
                                                              args=(os.getpid(),))
        process.start()
        try:
            yield proxy
        finally:
            process.kill()
            process.join()
