"""Clients that pay over HTTP, each time with a new key.  They share the CPU, so they do little."""

import concurrent.futures
import contextlib
import os
import socket
import time
from typing import Callable, Iterator

from ..tools import Load, percentiles
from ..workloads import REQUEST

BODY = REQUEST.strip("'")


@contextlib.contextmanager
def payer(port: int, path: str) -> Iterator[Callable[[], None]]:
    """A function that makes one payment, on a connection that is kept open."""
    head = (f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(BODY)}\r\n")

    def pay() -> None:
        peer.sendall(f"{head}Idempotency-Key: {os.urandom(16).hex()}\r\n\r\n{BODY}".encode())
        status, length = answers.readline(), 0
        if not status.startswith(b"HTTP/1.1 201"):
            raise RuntimeError(f"POST {path} answered {status!r}")
        while line := answers.readline().strip().lower():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        answers.read(length)

    with socket.create_connection(("127.0.0.1", port), 60) as peer, peer.makefile("rb") as answers:
        yield pay


def load(port: int, path: str, clients: int, seconds: float) -> Load:
    def client(_: int) -> list[float]:
        latencies: list[float] = []
        with payer(port, path) as pay:
            while (before := time.perf_counter()) < start + seconds or not latencies:
                pay()
                latencies.append(1000 * (time.perf_counter() - before))
        return latencies

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        latencies = [latency for some in pool.map(client, range(clients)) for latency in some]
    return Load(len(latencies) / (time.perf_counter() - start), *percentiles(latencies))
