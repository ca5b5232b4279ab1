"""Seeded random programs give the same rows and SQLSTATEs on both editions.

A program is the statements of two connections, sent one at a time, so it has no races.  Nor does
it depend on the clock: a ttl or a lease is either a microsecond, and over by the next statement,
or hours.  Each step is chosen from the extension's answers so far, so that most steps are valid.
"""

import collections
import contextlib
import datetime
import json
import random
import time

import psycopg
import pytest
from psycopg import sql

from harness import portable_script
from support.deliveries import OTHER_SECRET, PROVIDERS, SECRET, deliver
from support.pages import changed

SEEDS = range(40)
STEPS = 120
HOURS = "'30 h'"

# The differences that docs/portable.md lists and a program can meet.  The editions hold a key's
# lock differently after these calls, so the other connection rests until the transaction ends.
LOCKS_DIFFERENTLY = ("idem_release", "idem_once", "idem_import")
# A holder whose lease is being taken over is refused at once by one, and waits in the other.
LOST_AND_WAITING = ("ID004", "55P03")


class Edition:
    """Two connections, whose answers have what must differ between servers replaced."""

    def __init__(self, connections):
        self.connections = connections
        self.pids = [db.info.backend_pid for db in connections]
        self.tokens = []
        self.beginnings = []

    def run(self, who, statement):
        # A statement names a token by its place among those handed out.
        for number, token in enumerate(self.tokens):
            statement = statement.replace(f"<token {number}>", str(token))
        try:
            cursor = self.connections[who].execute(statement)
        except psycopg.Error as error:
            return error.sqlstate
        if not cursor.description:
            return cursor.statusmessage
        return [{name: self.comparable(name, cell, row) for name, cell in row._asdict().items()}
                for row in cursor]

    def comparable(self, name, cell, row):
        def place(seen):
            if cell not in seen:
                seen.append(cell)
            return seen.index(cell)

        if cell is None:
            return None
        if name == "token":
            return f"<token {place(self.tokens)}>"
        if name == "holder_pid":
            return self.pids.index(cell)
        if name == "created_at" and "outcome" in row._fields:
            return place(self.beginnings)
        if isinstance(cell, datetime.datetime):
            return round((cell.timestamp() - time.time()) / 3600)
        if name == "retry_after":
            return cell if cell < 1800 else f"{round(cell / 3600)} h"
        if name == "headers" and "retry-after" in cell:
            wait = self.comparable("retry_after", int(cell["retry-after"]), row)
            return {**cell, "retry-after": wait}
        return cell


def literal(item):
    return sql.quote(json.dumps(item) if isinstance(item, dict) else item)


class Program:
    """The steps for one seed.  It is told each answer, and keeps track of who holds what."""

    def __init__(self, seed, connections):
        self.chance = random.Random(seed)
        self.provider = PROVIDERS[seed % len(PROVIDERS)]
        self.connections = connections
        self.held = [[], []]
        self.leases = []
        self.savepoints = [0, 0]

    def any_of(self, *usual, rarely=()):
        """A value that works or, now and then, one that is refused."""
        return self.chance.choice(rarely if rarely and self.chance.random() < 0.04 else usual)

    def scope(self):
        return self.any_of("'s'", rarely=["'S'", "''", "NULL"])

    def key(self):
        return self.any_of("'a'", "'b'", "'c'", "'é'", rarely=["'A'", "NULL", "repeat('k', 256)"])

    def name(self):
        return f"{self.scope()}, {self.key()}"

    def request(self):
        return self.any_of("""'{"a": 1, "b": [2]}'::text""", """'{"b":[2.0],"a":1}'::bytea""",
                           """'{"b": [2], "a": 1}'::jsonb""", """'{"a":1,"b":[20e-1]}'::json""",
                           "'other'::text", rarely=["NULL::text", "7"])

    def ttl(self):
        return self.any_of("NULL", "'1 us'", HOURS, rarely=["'0'", "'-1 h'", "'2000 years'"])

    def lease(self):
        return self.any_of("NULL", "NULL", "NULL", "'1 us'", "'1 us'", "'5 h'", rarely=["'-1 s'"])

    def fingerprint(self):
        return self.any_of("NULL", f"idem_fingerprint({self.request()})", rarely=[r"'\x00'"])

    def response(self):
        return ", ".join([
            self.any_of("200", "201", "402", "0", rarely=["1000", "NULL"]),
            self.any_of("NULL::text", "''::text", "'é'::text", r"'\x00ff'::bytea", "'[1]'::jsonb"),
            self.any_of("NULL", """'{"ETag": "1", "Set-Cookie": "a"}'""",
                        """'[["A", 1], ["a", true]]'""", rarely=["'7'", """'{"a b": "c"}'"""])])

    def leased(self):
        """The scope, key and token of a recent lease, which may be lost by now."""
        if self.chance.random() < 0.05:
            return self.name(), "1"
        return self.chance.choice(self.leases[-2:])

    def reserve(self):
        operation = self.any_of("''", "NULL", rarely=["'POST /pay'"])
        wait = self.any_of("NULL", rarely=["'0'", "'3 ms'"])
        return (f"idem_reserve({self.name()}, {self.request()}, {operation}, {self.ttl()}, {wait}, "
                f"{self.lease()})")

    def http(self):
        method = self.any_of("'POST'", "'post'", "'POST'", "'GET'", rarely=["'PATCH'", "'P T'"])
        header = self.any_of("'a'", "'\"b\"'", "' \"c\";p=1 '", "'a'", "NULL", "'\"open'")
        return (f"idem_http_reserve({self.scope()}, {method}, '/pay', {header}, {self.request()}, "
                f"{self.any_of('true', 'false')}, {self.ttl()}, NULL, {self.lease()})")

    def webhook(self):
        sent = deliver(self.provider, self.any_of("a", "b"),
                       secret=self.any_of(*[SECRET] * 5, OTHER_SECRET), timestamp=1_700_000_000)
        arguments = ", ".join(map(literal, (sent.provider, sent.headers, sent.body)))
        tolerance = self.any_of("'100 years'", rarely=["NULL"])
        return (f"idem_webhook_receive({self.scope()}, {arguments}, ARRAY['{SECRET}'], "
                f"{literal(sent.query)}, {tolerance}, {self.ttl()})")

    def finish(self, name, token):
        return self.any_of(*[f"idem_complete({name}, {self.response()}, {token})"] * 4,
                           f"idem_release({name}, {token})")

    def checkpoint(self):
        name, token = self.leased()
        progress = self.any_of("NULL", "'[1]'", """'{"step": 2}'""")
        lease = self.any_of("NULL", "'0'", "'9 h'")
        return f"idem_checkpoint({name}, {token}, {progress}, {lease})"

    def import_key(self):
        expiry = self.any_of("NULL", f"now() + {HOURS}", "'2001-01-01'", rarely=["'infinity'"])
        kind = self.any_of("'request'", "'request'", "'ONCE'", f"'{self.provider}'",
                           rarely=["'x'"])
        fingerprint = self.fingerprint() if kind == "'request'" else "NULL"
        return f"idem_import({self.name()}, {self.response()}, {fingerprint}, {expiry}, {kind})"

    def call(self, who):
        if self.held[who] and self.chance.random() < 0.45:
            return self.finish(self.held[who].pop(self.chance.randrange(len(self.held[who]))),
                               "NULL")
        force = self.any_of("true", "false")
        on_leases = [self.checkpoint, lambda: self.finish(*self.leased()),
                     lambda: f"idem_resume({self.leased()[0]}, {self.lease()})"]
        return self.any_of(
            *[self.reserve] * 9, *[self.http] * 3, *[self.webhook] * 3, self.import_key,
            *on_leases * (3 if self.leases else 0),
            *[lambda: f"idem_lookup({self.name()}, {self.fingerprint()})"] * 2,
            lambda: f"idem_once({self.scope()}, ARRAY[{self.key()}, 'b'], {self.ttl()}) ORDER BY 1",
            lambda: f"idem_inspect({self.any_of(self.scope(), self.name())}) ORDER BY 1, 2",
            lambda: "idem_abandoned() ORDER BY 1, 2",
            lambda: "idem_current_key()" if self.held[who] else "idem_settle()",
            lambda: self.any_of(f"idem_redact({self.name()})", f"idem_redact({self.scope()})",
                                f"idem_forget({self.name()}, {force})",
                                f"idem_forget_scope({self.scope()}, {force})", "idem_purge()"),
            rarely=[lambda: self.finish(self.name(), "NULL"), lambda: "idem_settle()",
                    lambda: "idem_current_key()", lambda: "idem_reset()"])()

    def state(self, who):
        return self.connections[who].info.transaction_status.name

    def step(self, who):
        state, roll = self.state(who), self.chance.random()
        if state == "IDLE":
            self.held[who], self.savepoints[who] = [], 0
            if roll < 0.8:
                return self.any_of("BEGIN", rarely=["BEGIN READ ONLY",
                                                    "BEGIN; SET LOCAL idempotency.ttl = '3d'"])
        elif state == "INERROR":
            return "ROLLBACK TO s" if self.savepoints[who] else "ROLLBACK"
        elif roll < (0.04 if self.held[who] else 0.3):
            return self.any_of(*["COMMIT"] * 7, "ROLLBACK")
        elif roll > 0.9:
            self.savepoints[who] += 1
            return "SAVEPOINT s"
        elif roll > 0.82 and self.savepoints[who]:
            ending = self.any_of("RELEASE s", "ROLLBACK TO s")
            self.savepoints[who] -= ending == "RELEASE s"
            return ending
        return f"SELECT * FROM {self.call(who)}"

    def note(self, who, statement, answer):
        for result in answer if isinstance(answer, list) else []:
            if result.get("outcome") in ("new", "resumed"):
                name = f"{statement.partition('(')[2].partition(',')[0]}, {literal(result['key'])}"
                if result["token"]:
                    self.leases.append((name, result["token"]))
                if not result["token"] or self.chance.random() < 0.2:
                    self.held[who].append(name)

    def __iter__(self):
        who, alone = 0, False
        for _ in range(STEPS):
            alone &= self.state(who) != "IDLE"
            who ^= not alone and self.chance.random() < 0.25
            statement = self.step(who)
            alone |= any(name in statement for name in LOCKS_DIFFERENTLY)
            yield who, statement
        yield from ((0, "COMMIT"), (1, "COMMIT"))
        yield 0, "SELECT * FROM idem_store.keys ORDER BY scope, kind, key"
        yield 0, "SELECT keys, expired, abandoned FROM idem_status()"
        yield 0, "SELECT idem_reset()"


class Difference(AssertionError):
    pass


def compare(seeds, extension, portable):
    """Run the programs on two pairs of connections, and count the kinds of answer."""
    seen = collections.Counter()
    for seed in seeds:
        program, transcript = Program(seed, extension), []
        first, second = Edition(extension), Edition(portable)
        for who, statement in program:
            expected, got = first.run(who, statement), second.run(who, statement)
            transcript.append(f"{who}: {statement}\n     {expected}")
            if got != expected and (expected, got) != LOST_AND_WAITING:
                raise Difference("\n".join([f"seed {seed}", *transcript, f"portable {got}"]))
            program.note(who, statement, expected)
            seen.update([expected] if isinstance(expected, str)
                        else [result.get("outcome") for result in expected])
    return seen


@pytest.fixture
def editions(cluster, database, portable_cluster):
    """Connections to each edition: editions(the portable edition's script)."""
    def pair(server, name, user):
        # Nobody else is running, so a statement that waits for a lock would wait for ever.
        return [stack.enter_context(contextlib.closing(
            server.connect(name, user, options="-c lock_timeout=200ms"))) for _ in range(2)]

    def connect(script):
        portable = pair(portable_cluster, portable_cluster.create_database(extension=False),
                        portable_cluster.OWNER)
        portable[0].execute(f"SET LOCAL lock_timeout = 0; {script}")
        return pair(cluster, database, "postgres"), portable

    with contextlib.ExitStack() as stack:
        yield connect


def test_random_programs_agree(editions):
    seen = compare(SEEDS, *editions(portable_script()))
    for answer in ("new", "replay", "mismatch", "in_progress", "resumed", "absent", "duplicate",
                   "invalid", "unkeyed", "ID001", "ID002", "ID003", "ID004", "22004", "22023",
                   "54000", "25006"):
        assert seen[answer] >= 3, (answer, seen)


@pytest.mark.parametrize("right, wrong", [
    pytest.param("coalesce(leased.attempt, 1) + 1", "coalesce(leased.attempt, 1)", id="a column"),
    pytest.param("SQLSTATE 'ID004'", "SQLSTATE 'ID002'", id="a SQLSTATE"),
    pytest.param("clock_timestamp() + leased.ttl", "clock_timestamp() + leased.lease",
                 id="an expiry")])
def test_a_planted_difference_is_caught(editions, right, wrong):
    with pytest.raises(Difference):
        compare(SEEDS, *editions(changed(portable_script(), right, wrong)))
