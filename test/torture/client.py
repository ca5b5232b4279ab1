"""A client that retries each request until it has a response, and records what it is told."""

import hmac
import itertools
import random
import re
import time
from typing import Callable, Sequence

from psycopg import pq

from .history import DOOMED, FINAL, Answer, Failure, History, Key, Receipt, checksum
from .wire import DISCONNECTED, UNCONFIRMED, Failed, Task, Wire

# No unique constraint: only the extension stands between a retry and a second row.
SCHEMA = """
CREATE TABLE effects (scope text NOT NULL, key text NOT NULL, id bigint, step integer,
                      granted_at float8, done_at timestamptz DEFAULT clock_timestamp(),
                      response bigint, expires_at timestamptz)"""

SECRET = "torture"
LEASE = 0.05
PATIENCE = 60

TIMES = "date_part('epoch', statement_timestamp()), date_part('epoch', clock_timestamp())"

ANSWER = f"""
SELECT format('%s|%s|%s|%s|%s|%s|%s|%s %s', outcome, {TIMES}, date_part('epoch', expires_at), token,
              progress, status, headers, body)"""

STATEMENTS = f"""
PREPARE reserve(text, text, text, interval, interval, interval) AS {ANSWER}
    FROM idem_reserve($1, $2, $3, 'POST /payments', $4, $5, $6);
PREPARE look_up(text, text, text) AS {ANSWER}
    FROM idem_lookup($1, $2, idem_fingerprint($3, 'POST /payments'));
PREPARE receive(text, jsonb, text, interval) AS {ANSWER}
    FROM idem_webhook_receive($1, 'github', $2, $3, '{{{SECRET}}}', ttl => $4);
PREPARE claim(text, text[], interval) AS
    SELECT format('%s|%s|%s', {TIMES}, string_agg(id, ' ')) FROM idem_once($1, $2, $3) AS id;
PREPARE step(text, bigint, float8, integer) AS
    INSERT INTO effects (scope, key, id, granted_at, step)
    VALUES ($1, idem_current_key(), $2, $3, $4);
PREPARE finish(text, text, bigint, float8, bigint, bigint, jsonb, text, bigint) AS
    INSERT INTO effects (scope, key, id, granted_at, step, response, done_at, expires_at)
    VALUES ($1, $2, $3, $4, {FINAL}, $5, clock_timestamp(), idem_complete($1, $2, $6, $8, $7, $9));
PREPARE handle(text, text, bigint, float8, float8, interval) AS
    INSERT INTO effects (scope, key, id, granted_at, step, done_at, expires_at)
    VALUES ($1, $2, $3, $4, {FINAL}, to_timestamp($5), to_timestamp($5) + $6)
"""

ISOLATION = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")

# Cancelled, terminated, and the two that the faults cause without an error from the server.
FAULTS = {"57014", "57P01", UNCONFIRMED, DISCONNECTED}

# How Citus says that a worker is gone, or did not commit.  It has no SQLSTATE for most of these.
WORKER_FAULT = re.compile("connection to the remote node|server closed the connection|"
                          "connection marked as essential|could not commit transaction for shard")

numbers = itertools.count(1)


class Client:
    def __init__(self, seed: str, history: History, find_server: Callable[[], str]) -> None:
        self.random = random.Random(seed)
        self.history = history
        self.find_server = find_server
        self.wire: Wire | None = None
        self.node = ""
        self.level = ""
        self.began = 0.0
        self.excused: set[str] = set()  # errors that the current attempt has asked for

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def request(self, key: Key) -> Task[None]:
        deadline = time.monotonic() + PATIENCE
        attempt = self.consume if key.kind == "once" else self.attempt
        pause = 0.002
        while time.monotonic() < deadline:
            self.excused = set()
            try:
                if (yield from attempt(key)):
                    return
            except Failed as error:
                self.note(key, error)
            yield pause
            pause = min(pause * 2, 0.1)
        self.history.stuck.append(f"{key} had no response in {PATIENCE} s")

    def note(self, key: Key, error: Failed) -> None:
        # Sharded keys refuse a completion that comes later than the ttl.
        if self.history.leeway.shards and time.monotonic() - self.began > key.ttl:
            self.excused.add("54000")
        if self.wire or error.sqlstate != DISCONNECTED:
            expected = error.sqlstate in FAULTS | self.excused or (
                self.history.leeway.shards and bool(WORKER_FAULT.search(error.message)))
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
            self.node = self.find_server()
            wire = Wire(self.node)
            try:
                yield from wire.send(STATEMENTS)
            except Failed as error:
                if error.sqlstate not in FAULTS:
                    raise RuntimeError(error.message) from error
                raise
            self.wire = wire
        self.level = self.random.choice(ISOLATION)
        self.began = time.monotonic()
        leeway = self.history.leeway
        self.excused = set()
        if self.level != "READ COMMITTED" and (key.kind == "lease" or leeway.snapshots):
            self.excused.add("40001")
        if leeway.shards and key.kind in ("plain", "webhook"):
            self.excused.add("40001")
        return f"{'ROLLBACK;' * self.wire.in_transaction()} BEGIN ISOLATION LEVEL {self.level};"

    def commit(self, key: Key, work: str = "", effects: Sequence[int] = ()) -> Task[None]:
        # Citus cannot prepare a transaction that has reached another node.
        if self.chance(0.1) and not self.history.leeway.shards:
            name = f"commit {next(numbers)}"
            yield from self.send(f"{work} PREPARE TRANSACTION '{name}'")
            yield from self.resolve(f"COMMIT PREPARED '{name}'")
        else:
            yield from self.send(f"{work} COMMIT")
        receipt = Receipt(key.name, time.time(), self.node)
        self.history.acknowledged.update(dict.fromkeys(effects, receipt))

    def resolve(self, statement: str) -> Task[bytes]:
        # The transaction manager, which finishes what clients leave, may get there first.
        self.excused |= {"42704", "55000"}
        return self.send(statement)

    def question(self, key: Key, impostor: bool, lookup: bool) -> str:
        if key.kind == "webhook":
            body = f'{{"delivery": {next(numbers)}}}'
            signature = hmac.digest(SECRET.encode(), body.encode(), "sha256").hex()
            return (f"""EXECUTE receive('{key.scope}', '{{"X-GitHub-Delivery": "{key.name}", """
                    f""""X-Hub-Signature-256": "sha256={signature}"}}', '{body}', '{key.ttl}')""")
        body = '{"amount": 1}' if impostor else self.random.choice(
            ('{"amount": 4200, "to": "bob"}', '{"to":"bob","amount":4200.0}'))
        if lookup:
            return f"EXECUTE look_up('{key.scope}', '{key.name}', '{body}')"
        wait = "'20 ms'" if self.chance(0.2) else "NULL"
        lease = f"'{LEASE}'" if key.kind == "lease" else "NULL"
        return (f"EXECUTE reserve('{key.scope}', '{key.name}', '{body}', '{key.ttl}', {wait}, "
                f"{lease})")

    def completion(self, key: Key, effect: int, granted_at: float, token: str = "NULL") -> str:
        """An effect and its key's completion, with a response that no other has."""
        status = self.random.choice((200, 201, 402))
        headers = f'{{"location": "/payments/{effect}"}}'
        body = self.random.randbytes(3000 if self.chance(0.01) else 8).hex()
        response = checksum(status, f"{headers} {body}")
        return (f"EXECUTE finish('{key.scope}', '{key.name}', {effect}, {granted_at}, {response}, "
                f"{status}, '{headers}', '{body}', {token});")

    def attempt(self, key: Key) -> Task[bool]:
        """Send the request once, and say whether it has had its response."""
        impostor = key.kind != "webhook" and self.chance(0.02)
        lookup = key.kind != "webhook" and self.chance(0.05)
        savepoint = "SAVEPOINT request;" * self.chance(0.2)
        begin = yield from self.begin(key)
        reply = yield from self.send(begin + savepoint + self.question(key, impostor, lookup))
        outcome, asked, answered, expires, token, progress, status, content = (
            reply.decode().split("|", 7))
        answer = Answer(key, outcome, float(asked), float(answered),
                        checksum(int(status or 0), content), float(expires or 0), impostor, lookup,
                        self.node if self.level == "READ COMMITTED" else "")

        if outcome in ("replay", "duplicate"):
            # With idempotency.synchronous_replay, this commit waits for the standby.
            undo = "ROLLBACK TO request;" if savepoint and self.chance(0.5) else ""
            yield from self.commit(key, undo)
            self.history.answers.append(answer)
            if self.chance(0.02):
                self.history.redacted.setdefault(key.name, time.time())
                yield from self.send(f"SELECT idem_redact('{key.scope}', '{key.name}')")
            return True
        self.history.answers.append(answer)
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

    def consume(self, key: Key) -> Task[bool]:
        """Be handed some messages of a batch, in any order and maybe twice, and handle the new."""
        messages = self.random.choices(key.parts, k=self.random.randint(1, 3))
        ids = ",".join(message.name for message in messages)
        begin = yield from self.begin(key)
        claim = f"EXECUTE claim('{key.scope}', '{{{ids}}}', '{key.ttl}');"
        if self.chance(0.1):
            claim = f"SAVEPOINT undone; {claim} ROLLBACK TO undone; {claim}"
        asked, answered, fresh = (yield from self.send(begin + claim)).decode().split("|")

        def answer(message: Key, outcome: str) -> Answer:
            return Answer(message, outcome, float(asked), float(answered))

        handled = {next(numbers): key._replace(name=name) for name in fresh.split()}
        self.history.answers += (answer(message, "new") for message in handled.values())
        work = "".join(f"EXECUTE handle('{key.scope}', '{message.name}', {effect}, {answered}, "
                       f"{asked}, '{key.ttl}');" for effect, message in handled.items())
        if self.chance(0.05):
            yield from self.send(f"{work} ROLLBACK")
            return False
        yield from self.commit(key, work, list(handled))
        self.history.answers += (answer(message, "withheld")
                                 for message in set(messages) - set(handled.values()))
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
        yield from self.commit(key, work, [effect])

    def botch(self, key: Key, granted_at: float) -> Task[None]:
        """End a reservation in one of the ways that must leave no effect and a free key."""
        number = next(numbers)
        doomed = f"EXECUTE step('{key.scope}', {number}, {granted_at}, {DOOMED});"
        way = self.random.randrange(4)
        if way == 0:
            yield from self.commit(key, f"SELECT idem_release('{key.scope}', '{key.name}');")
        elif way == 1:
            self.excused.add("ID001")
            yield from self.commit(key, doomed)
        else:
            work = doomed + self.completion(key, next(numbers), granted_at)
            if way == 2 or self.history.leeway.shards:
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
                    key, f"{begin} SELECT idem_release('{key.scope}', '{key.name}', {token});")
                return False
            effect = next(numbers)
            work = self.completion(key, effect, granted_at, token) if step == FINAL else (
                f"SELECT idem_checkpoint('{key.scope}', '{key.name}', {token}, '{step}');"
                f"EXECUTE step('{key.scope}', {effect}, {granted_at}, {step});")
            yield from self.commit(key, begin + work, [effect])
        return True
