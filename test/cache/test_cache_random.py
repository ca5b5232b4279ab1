"""Readers, writers, rollbacks, savepoints and the purge, in random order and then at full speed.

The data is a log of numbered writes to a few items, and a cached value lists the writes that
its reader saw.  So a value that is served must list every write that has committed, and none
that was rolled back.
"""

import collections
import json
import random
import time

import psycopg
import pytest

from support.sql import row, value
from support.threads import together

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
KEYS = {"a": ["1"], "b": ["2"], "both": ["1", "2"]}  # The items of a key are also its tags.
SCHEMA = """
    CREATE TABLE writes (id serial, item text) PARTITION BY LIST (item);
    CREATE TABLE writes_1 PARTITION OF writes FOR VALUES IN ('1');
    CREATE TABLE writes_2 PARTITION OF writes FOR VALUES IN ('2');
    CREATE TRIGGER changed AFTER INSERT ON writes_2
        FOR EACH ROW EXECUTE FUNCTION idem_cache_invalidate_trigger('2')
"""
READ = "SELECT coalesce(json_agg(id), '[]')::text FROM writes WHERE item = ANY (%s)"


class Client:
    """One connection.  Each public method is a step, which does nothing if it is out of turn."""

    def __init__(self, db, dice, committed, seen):
        self.db, self.dice, self.committed, self.seen = db, dice, committed, seen
        self.open = False
        self.writes = []      # uncommitted, as (item, id)
        self.savepoints = []  # how many writes came before each
        self.fill = None      # [key, token, value once it is read]

    def begin(self):
        if not self.open:
            self.db.execute(f"BEGIN ISOLATION LEVEL {self.dice.choice(LEVELS)}; SELECT 1")
            self.open = True

    def commit(self):
        if self.open:
            if any(item == "1" for item, _ in self.writes):
                self._invalidate_item_1()
            self.db.execute("COMMIT")
            self.committed.update(self.writes)
            self._ended()

    def rollback(self):
        if self.open:
            self.db.execute("ROLLBACK")
            self._ended()

    def savepoint(self):
        if self.open:
            self.db.execute("SAVEPOINT s")
            self.savepoints.append(len(self.writes))

    def undo(self):
        if self.savepoints:
            self.db.execute("ROLLBACK TO s; RELEASE s")
            del self.writes[self.savepoints.pop():]

    def keep(self):
        if self.savepoints:
            self.db.execute("RELEASE s")
            self.savepoints.pop()

    def write(self):
        """Item 2 has a trigger.  Item 1 is invalidated by hand, perhaps only before COMMIT."""
        if self.open:
            item = self.dice.choice("12")
            self.writes.append(
                (item, value(self.db, "INSERT INTO writes (item) VALUES (%s) RETURNING id", item)))
            if item == "1" and self.dice.random() < 0.5:
                self._invalidate_item_1()

    def purge(self):
        self.seen["purged"] += value(self.db, "SELECT idem_purge()")

    def advance(self):
        """Take the next step of get, read and put."""
        if self.fill is None:
            self._get(self.dice.choice(list(KEYS)))
        elif self.fill[2] is None:
            self.fill[2] = value(self.db, READ, KEYS[self.fill[0]])
        else:
            fill, self.fill = self.fill, None
            stored = value(self.db, "SELECT idem_cache_put('s', %s, %s, %s, %s, '1 h')", *fill,
                           self.dice.choice(["1 us", "1 h"]))
            self.seen["stored" if stored else "refused"] += 1

    def _get(self, key):
        got = row(self.db, "SELECT * FROM idem_cache_get('s', %s, %s, lease => %s)",
                  key, KEYS[key], self.dice.choice(["1 us", "1 h"]))
        self.seen[got.outcome] += 1
        if got.outcome == "fill":
            self.fill = [key, got.token, None]
        elif got.outcome in ("hit", "stale"):
            must = {number for item, number in self.committed if item in KEYS[key]}
            assert must <= set(json.loads(got.value)) <= must | {n for _, n in self.writes}

    def _invalidate_item_1(self):
        self.db.execute(self.dice.choice([
            "SELECT idem_cache_invalidate_tag('1')",
            "SELECT idem_cache_invalidate('s', 'a') AND idem_cache_invalidate('s', 'both')"]))

    def _ended(self):
        self.open, self.writes, self.savepoints = False, [], []


STEPS = {Client.advance: 50, Client.begin: 6, Client.commit: 9, Client.rollback: 2,
         Client.savepoint: 5, Client.undo: 5, Client.keep: 2, Client.write: 9, Client.purge: 4}


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_steps(connect, db, seed):
    """One thread takes every step, so the run would stop if any call waited for another."""
    db.execute(SCHEMA)
    dice, committed, seen = random.Random(seed), set(), collections.Counter()
    clients = [Client(connect(options="-c lock_timeout=10s"), dice, committed, seen)
               for _ in range(4)]

    for number in range(8000):
        client = dice.choice(clients)
        try:
            dice.choices(list(STEPS), list(STEPS.values()))[0](client)
        except psycopg.errors.SerializationFailure:
            client.rollback()
        if number % 200 == 199:  # A rolled-back put leaves its lease, which may be for an hour.
            for client in clients:
                client.rollback()
            db.execute("SELECT idem_cache_forget()")

    assert all(seen[name] > 10 for name in
               ("hit", "stale", "busy", "stored", "refused", "purged")), seen
    assert len(committed) > 50


def test_all_at_once(connect, db):
    """Here commits also land in the middle of calls."""
    db.execute(SCHEMA)
    committed, seen = [], collections.Counter()
    deadline = time.monotonic() + 60

    def write(db, dice):
        with db.transaction():
            number = value(db, "INSERT INTO writes (item) VALUES ('2') RETURNING id")
        committed.append(number)
        time.sleep(dice.random() / 100)

    def read(db, dice):
        must = set(committed)
        db.execute(f"BEGIN ISOLATION LEVEL {dice.choice(LEVELS)}")
        got = row(db, "SELECT * FROM idem_cache_get('s', 'b', '{2}', lease => '5 ms')")
        if got.outcome == "fill":
            db.execute("SELECT idem_cache_put('s', 'b', %s, %s, '2 ms', '1 h')",
                       (got.token, value(db, READ, ["2"])))
        elif got.value is not None:
            assert must <= set(json.loads(got.value))
            seen["served"] += 1
        db.execute("COMMIT")

    def purge(db, dice):
        seen["purged"] += value(db, "SELECT idem_purge()")

    def enough():
        return len(committed) > 200 and seen["served"] > 200 and seen["purged"] > 100

    def repeat(job):
        number, step, db = job
        dice = random.Random(number)
        while not enough() and time.monotonic() < deadline:
            step(db, dice)

    together(repeat, [(number, step, connect())
                      for number, step in enumerate([write, read, read, read, read, purge])])
    assert enough(), seen
