"""One run: clients in this thread, faults in another, and then a last look at every open matter."""

import concurrent.futures
import random
import threading
import time
from functools import partial
from typing import Any, Callable, Iterator

import psycopg

from harness import wait_until

from .client import Client
from .faults import Servers
from .history import Effect, History, Key
from .wire import Task, run_all

CLIENTS = 16
SCOPES = 32
KINDS = ("plain",) * 6 + ("webhook",) * 2 + ("lease", "once")

# Most keys expire while clients still send them.  A few outlive the run, and all its crashes.
LONG_TTL = 86400.0
TTLS = (0.02, 0.2, 2.0, 20.0) * 5 + (LONG_TTL,)


def choose_keys(seed: int, keys: list[Key]) -> Iterator[Key]:
    """Fresh keys, keys that other clients are sending now, recent keys, and keys of any age."""
    choices = random.Random(seed)
    while True:
        reach = choices.choice((0, 0, 0, 3, 3, 30, 300, 3000, len(keys)))
        if reach == 0 or not keys:
            keys.append(Key(f"k{len(keys)}", choices.choice(KINDS), choices.choice(TTLS),
                            f"shop{len(keys) % SCOPES}"))
            yield keys[-1]
        else:
            yield keys[-1 - choices.randrange(min(reach, len(keys)))]


def serve(clients: list[Client], keys: Iterator[Key],
          go_on: Callable[[], bool] = lambda: True) -> None:
    def requests(client: Client) -> Task[None]:
        while go_on() and (key := next(keys, None)):
            yield from client.request(key)
        if client.wire and client.wire.in_transaction():
            client.close()

    run_all(map(requests, clients))


def inflict(servers: Servers, requests: int, crashes: int, enough: threading.Event,
            done: threading.Event, report: Callable[[str], None]) -> None:
    """Spread the crashes over the requests, with smaller faults in between."""
    answers = servers.history.answers
    interval = requests / (crashes + 1)
    due = interval
    try:
        while not done.wait(servers.random.uniform(0.01, 0.1)):
            servers.finish_prepared()
            if servers.crashes < crashes and len(answers) >= due:
                servers.crash()
                due = max(due + interval, len(answers) + interval / 2)
                report(f"{len(answers):,} requests, {servers.crashes} crashes")
            elif len(answers) < max(requests, due):
                servers.disturb()
            else:
                enough.set()
    finally:
        enough.set()


def settle(servers: Servers, clients: list[Client], history: History) -> None:
    """Retry the keys that must still be there, and note whatever stays held or unpurged."""
    unfinished = f"SELECT key FROM {servers.KEYS} WHERE expires_at IS NULL"
    servers.finish_prepared("0")
    # A failover that loses a replay of a lease leaves that lease with no client to finish it.
    leased = set() if servers.synchronous_replay else set(servers.column(unfinished))
    keys = (key for key in history.keys if key.ttl == LONG_TTL or key.name in leased)
    serve(clients, keys)

    now = time.time()
    for query in (unfinished, "SELECT pid FROM pg_locks WHERE locktype = 'advisory'",
                  f"SELECT key FROM {servers.KEYS} WHERE expires_at < to_timestamp({now})"):
        try:
            wait_until(lambda: not servers.column(query))
        except TimeoutError:
            history.stuck.append(f"{query}: {servers.column(query)[:10]}")


def read_effects(db: psycopg.Connection[Any]) -> list[Effect]:
    return [Effect(*row) for row in db.execute("""
        SELECT key, id, step, granted_at, date_part('epoch', done_at) AS done, response,
               date_part('epoch', expires_at) FROM effects""")]


def torture(servers: Servers, requests: int, crashes: int,
            report: Callable[[str], None] = lambda _: None) -> History:
    """Start the servers, run the clients and the faults against them, and stop them."""
    history = servers.history
    enough, done = threading.Event(), threading.Event()
    with servers:
        clients = [Client(f"{servers.seed} {number}", history, partial(servers.address, number))
                   for number in range(CLIENTS)]
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            faults = thread.submit(inflict, servers, requests, crashes, enough, done, report)
            try:
                serve(clients, choose_keys(servers.seed, history.keys),
                      lambda: not enough.is_set() and not history.stuck)
            finally:
                done.set()
            faults.result()

        settle(servers, clients, history)
        for client in clients:
            client.close()
        history.effects = read_effects(servers.admin)
    return history
