"""A client that retries each request until it has a response, and records what it is told."""

import hmac
import itertools
import random
import time
import zlib
from typing import Callable

from psycopg import pq

from .history import DOOMED, FINAL, Answer, Failure, History, Key
from .wire import DISCONNECTED, UNCONFIRMED, Failed, Task, Wire

# No unique constraint: only the extension stands between a retry and a second row.
SCHEMA = """
CREATE TABLE effects (key text NOT NULL, id bigint, step integer, granted_at float8,
                      done_at timestamptz DEFAULT clock_timestamp(), response bigint,
                      expires_at timestamptz)"""

SECRET = "torture"
LEASE = 0.05
PATIENCE = 60

ANSWER = """
SELECT format('%s|%s|%s|%s|%s|%s|%s|%s %s %s', outcome, date_part('epoch', statement_timestamp()),
              date_part('epoch', clock_timestamp()), date_part('epoch', expires_at), token,
              progress, pg_current_wal_insert_lsn() - '0/0', status, headers, body)"""

STATEMENTS = f"""
PREPARE reserve(text, text, interval, interval, interval) AS {ANSWER}
    FROM idem_reserve('shop', $1, $2, 'POST /payments', $3, $4, $5);
PREPARE receive(jsonb, text, interval) AS {ANSWER}
    FROM idem_webhook_receive('shop', 'github', $1, $2, '{{{SECRET}}}', ttl => $3);
PREPARE step(bigint, float8, integer) AS
    INSERT INTO effects (key, id, granted_at, step) VALUES (idem_current_key(), $1, $2, $3);
PREPARE finish(text, bigint, float8, bigint, bigint, jsonb, text, bigint) AS
    INSERT INTO effects (key, id, granted_at, step, response, done_at, expires_at)
    VALUES ($1, $2, $3, {FINAL}, $4, clock_timestamp(), idem_complete('shop', $1, $5, $7, $6, $8))
"""

ISOLATION = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")

# Cancelled, terminated, and the two that the faults cause without an error from the server.
FAULTS = {"57014", "57P01", UNCONFIRMED, DISCONNECTED}

numbers = itertools.count(1)


class Client:
    def __init__(self, seed: str, history: History,
                 find_primary: Callable[[], tuple[int, str]]) -> None:
        self.random = random.Random(seed)
        self.history = history
        self.find_primary = find_primary
        self.primary = 0
        self.wire: Wire | None = None
        self.excused: set[str] = set()  # errors that the current attempt has asked for

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def request(self, key: Key) -> Task[None]:
        deadline = time.monotonic() + PATIENCE
        pause = 0.002
        while time.monotonic() < deadline:
            self.excused = set()
            try:
                if (yield from self.attempt(key)):
                    return
            except Failed as error:
                self.note(key, error)
            yield pause
            pause = min(pause * 2, 0.1)
        self.history.stuck.append(f"{key} had no response in {PATIENCE} s")

    def note(self, key: Key, error: Failed) -> None:
        if self.wire or error.sqlstate != DISCONNECTED:
            expected = error.sqlstate in FAULTS | self.excused
            self.history.failures.append(Failure(key, error.sqlstate, error.message, expected))
        if self.wire and self.wire.libpq.status != pq.ConnStatus.OK:
            self.close()

    def close(self) -> None:
        if self.wire:
            self.wire.libpq.finish()
        self.wire = None

    def send(self, statements: str) -> Task[bytes]:
        assert self.wire
        return self.wire.send(statements)

    def begin(self, key: Key) -> Task[str]:
        """Connect if need be, and return the statements that start a transaction.

        A transaction with nothing to commit is left open until now.  That saves a round trip, and
        shows up whatever a caller that was not granted the key might still hold.
        """
        if not self.wire:
            self.primary, dsn = self.find_primary()
            wire = Wire(dsn)
            try:
                yield from wire.send(STATEMENTS)
            except Failed as error:
                if error.sqlstate not in FAULTS:
                    raise RuntimeError(error.message) from error
                raise
            self.wire = wire
        level = self.random.choice(ISOLATION)
        self.excused = set()
        if key.kind == "lease" and level != "READ COMMITTED":
            self.excused.add("40001")
        return f"{'ROLLBACK;' * self.wire.in_transaction()} BEGIN ISOLATION LEVEL {level};"

    def commit(self, key: Key, work: str = "", effect: int | None = None) -> Task[None]:
        if self.chance(0.1):
            name = f"commit {next(numbers)}"
            yield from self.send(f"{work} PREPARE TRANSACTION '{name}'")
            yield from self.resolve(f"COMMIT PREPARED '{name}'")
        else:
            yield from self.send(f"{work} COMMIT")
        if effect:
            self.history.acknowledged[effect] = key.name

    def resolve(self, statement: str) -> Task[bytes]:
        # The transaction manager, which finishes what clients leave, may get there first.
        self.excused |= {"42704", "55000"}
        return self.send(statement)

    def reservation(self, key: Key, impostor: bool) -> str:
        if key.kind == "webhook":
            body = f'{{"delivery": {next(numbers)}}}'
            signature = hmac.digest(SECRET.encode(), body.encode(), "sha256").hex()
            return (f"""EXECUTE receive('{{"X-GitHub-Delivery": "{key.name}", """
                    f""""X-Hub-Signature-256": "sha256={signature}"}}', '{body}', '{key.ttl}')""")
        body = '{"amount": 1}' if impostor else self.random.choice(
            ('{"amount": 4200, "to": "bob"}', '{"to":"bob","amount":4200.0}'))
        wait = "'20 ms'" if self.chance(0.2) else "NULL"
        lease = f"'{LEASE}'" if key.kind == "lease" else "NULL"
        return f"EXECUTE reserve('{key.name}', '{body}', '{key.ttl}', {wait}, {lease})"

    def completion(self, key: Key, effect: int, granted_at: float, token: str = "NULL") -> str:
        """An effect and its key's completion, with a response that no other has."""
        status = self.random.choice((200, 201, 402))
        headers = f'{{"location": "/payments/{effect}"}}'
        body = self.random.randbytes(3000 if self.chance(0.01) else 8).hex()
        response = zlib.crc32(f"{status} {headers} {body}".encode())
        return (f"EXECUTE finish('{key.name}', {effect}, {granted_at}, {response}, {status}, "
                f"'{headers}', '{body}', {token});")

    def attempt(self, key: Key) -> Task[bool]:
        """Send the request once, and say whether it has had its response."""
        impostor = key.kind != "webhook" and self.chance(0.02)
        savepoint = "SAVEPOINT request;" * self.chance(0.2)
        begin = yield from self.begin(key)
        reply = yield from self.send(begin + savepoint + self.reservation(key, impostor))
        outcome, asked, answered, expires, token, progress, wal, response = (
            reply.decode().split("|", 7))
        answer = Answer(key, outcome, float(asked), float(answered), zlib.crc32(response.encode()),
                        float(expires or 0), impostor, self.primary, int(wal))
        self.history.answers.append(answer)

        if outcome in ("replay", "duplicate"):
            if self.chance(0.1):
                # A transaction that writes WAL waits until the standby has all that went before.
                yield from self.send("SELECT pg_logical_emit_message(true, '', ''); COMMIT")
                self.history.confirmed.add(answer)
            return True
        if outcome not in ("new", "resumed"):
            return False
        if impostor or self.chance(0.02):
            yield from self.send("ROLLBACK TO request; COMMIT" if savepoint else "ROLLBACK")
            return False
        if savepoint and self.chance(0.5):
            yield from self.send("RELEASE request")
        if key.kind == "lease":
            step = int(progress) - 1 if progress else key.first_step
            return (yield from self.work_under_lease(key, answer, token, step))
        if self.chance(0.05):
            yield from self.botch(key, answer.answered_at)
            return False
        yield from self.work(key, answer.answered_at)
        return True

    def work(self, key: Key, granted_at: float) -> Task[None]:
        if self.chance(0.1):
            # This response is undone, so it must never be replayed.
            undone = self.completion(key, next(numbers), granted_at)
            yield from self.send(f"SAVEPOINT work; {undone} ROLLBACK TO work")
        effect = next(numbers)
        work = self.completion(key, effect, granted_at)
        if self.chance(0.1):
            work = f"SAVEPOINT work; {work}" + "RELEASE work;" * self.chance(0.5)
        if self.chance(0.2):
            # Let rivals meet the uncommitted row.
            yield from self.send(work)
            work = ""
        yield from self.commit(key, work, effect)

    def botch(self, key: Key, granted_at: float) -> Task[None]:
        """End a reservation in one of the ways that must leave no effect and a free key."""
        number = next(numbers)
        doomed = f"EXECUTE step({number}, {granted_at}, {DOOMED});"
        way = self.random.randrange(4)
        if way == 0:
            yield from self.commit(key, f"SELECT idem_release('shop', '{key.name}');")
        elif way == 1:
            self.excused.add("ID001")
            yield from self.commit(key, doomed)
        else:
            work = doomed + self.completion(key, next(numbers), granted_at)
            if way == 2:
                yield from self.send(f"{work} ROLLBACK")
            else:
                yield from self.send(f"{work} PREPARE TRANSACTION 'rollback {number}'")
                yield from self.resolve(f"ROLLBACK PREPARED 'rollback {number}'")

    def work_under_lease(self, key: Key, grant: Answer, token: str, first: int) -> Task[bool]:
        """Commit the lease, and then each remaining step in a transaction of its own."""
        granted_at = grant.answered_at
        yield from self.commit(key)
        if grant.outcome == "resumed" and self.chance(0.7):
            # Be still at work when the holder that was overtaken comes back.
            yield LEASE * 0.9
        for step in range(first, FINAL - 1, -1):
            if self.chance(0.005):
                return False
            if self.chance(0.04):
                # Carry on after the lease has lapsed, when another client may have taken over.
                yield LEASE * 2

            begin = yield from self.begin(key)
            self.excused.add("ID004")
            if step == key.first_step and self.chance(0.03):
                yield from self.commit(
                    key, f"{begin} SELECT idem_release('shop', '{key.name}', {token});")
                return False
            effect = next(numbers)
            work = self.completion(key, effect, granted_at, token) if step == FINAL else (
                f"SELECT idem_checkpoint('shop', '{key.name}', {token}, '{step}');"
                f"EXECUTE step({effect}, {granted_at}, {step});")
            yield from self.commit(key, begin + work, effect)
        return True
