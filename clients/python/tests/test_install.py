"""install(), in databases of its own.  EDITION says what this server can run."""

import asyncio
import concurrent.futures
import os
import threading
from importlib import resources

import psycopg
import pytest

from pg_idempotency import UsageError, install, install_async, installing, once

EDITION = os.environ["EDITION"]


@pytest.fixture
def connect(db):
    db.execute("CREATE DATABASE empty")
    yield lambda **options: psycopg.connect(dbname="empty", **options)
    db.execute("DROP DATABASE empty WITH (FORCE)")


def replays(db):
    with db.transaction():
        return once(db, scope="s", key="k", request="", work=dict).replayed


def test_many_processes_install_at_once(connect):
    barrier = threading.Barrier(6)

    def start(_):
        with connect(options="-c default_transaction_isolation=serializable") as db:
            barrier.wait()
            return install(db)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(start, range(6))) == [EDITION] * 6
    with connect() as db:
        assert [replays(db), replays(db)] == [False, True]


@pytest.mark.parametrize("version", [installing.VERSION, "1.0.10"], ids=["equal", "newer"])
def test_what_is_there_needs_no_ddl(connect, monkeypatch, version):
    with connect() as db:
        install(db)
    monkeypatch.setattr(installing, "VERSION", version)
    with connect(options="-c default_transaction_read_only=on") as db:
        assert install(db) == EDITION


def test_it_joins_the_callers_transaction(connect):
    with connect() as db:
        with db.transaction(force_rollback=True):
            install(db)
        assert db.execute("SELECT to_regnamespace('idem_store')").fetchone() == (None,)


def test_an_asynchronous_connection_installs_too(connect):
    async def main():
        async with await psycopg.AsyncConnection.connect(dbname="empty", autocommit=True) as db:
            return await install_async(db)

    assert asyncio.run(main()) == EDITION
    with connect() as db:
        assert not replays(db)


def test_the_portable_edition_is_kept_and_updated(connect, monkeypatch, watch):
    with connect(autocommit=True) as db:
        db.execute(resources.files("pg_idempotency").joinpath("portable.sql").read_text())
        assert (install(db), replays(db)) == ("portable", False)
        monkeypatch.setattr(installing, "VERSION", "99.0.0")
        with watch(db) as traffic:
            assert install(db) == "portable"
        assert "FUNCTION" in traffic.sql and replays(db)


if EDITION == "extension":
    def test_an_older_extension_is_told_its_update(connect):
        with connect(autocommit=True) as db:
            db.execute("CREATE EXTENSION idempotency VERSION '1.0.0'")
            with pytest.raises(UsageError, match="ALTER EXTENSION idempotency UPDATE"):
                install(db)
            db.execute("ALTER EXTENSION idempotency UPDATE")
            assert install(db) == "extension"
