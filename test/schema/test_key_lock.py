"""The key's lock is a protocol: connections with different libraries must take the same one."""

import hashlib
import re
import sys

import pytest

from harness import run
from support.deliveries import deliver
from support.sql import value

KEY_LOCK_CLASS = 0x1de0


def released_lock(cluster, db, *names):
    """The lock as 1.0.0 takes it: a chain of hashes, from a seed that is the cluster's secret."""
    control = run(cluster.installation.tool("pg_controldata"), cluster.data, env={"LC_ALL": "C"})
    nonce = bytes.fromhex(re.findall(r"nonce: +(\w+)", control)[0])
    chain = int.from_bytes(hashlib.sha256(b"idem-lock" + nonce).digest()[:8], sys.byteorder,
                           signed=True)
    for name in names:
        chain = value(db, 'SELECT hashtextextended(%s COLLATE "C", %s)', name, chain)
    return (*divmod(chain % 2**64, 2**32), KEY_LOCK_CLASS, "ExclusiveLock")


@pytest.mark.parametrize("store", ["direct", "sharded"])
@pytest.mark.parametrize("kind, take", [
    ("request", lambda db: db.execute("SELECT idem_reserve('shop', 'Clé', '')")),
    ("stripe", lambda db: deliver("stripe", "Clé").receive(db))],
    ids=["reservation", "webhook"])
def test_the_lock_is_the_released_one(cluster, db, store, kind, take):
    if store == "sharded":
        db.execute("SELECT idem_store.shard_keys('text')")
    with db.transaction(force_rollback=True):
        take(db)
        locks = db.execute("""SELECT classid, objid, objsubid, mode FROM pg_locks
                              WHERE locktype = 'advisory' AND pid = pg_backend_pid()
                                AND database = (SELECT oid FROM pg_database
                                                WHERE datname = current_database())""").fetchall()
    assert locks == [released_lock(cluster, db, "shop", kind, "Clé")]
