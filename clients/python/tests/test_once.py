"""once(), on each kind of connection that it takes."""

import asyncio

import psycopg
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from sqlalchemy.pool import NullPool

from pg_idempotency import InProgress, Mismatch, UsageError, once, once_async

URL = "postgresql+psycopg://"
INSERT = "INSERT INTO payments (note) VALUES ('paid') RETURNING id"
KEY = {"scope": "queue", "key": "k", "request": {"amount": 42, "to": "é"}}


class Base(DeclarativeBase):
    pass


class Keyed(Base):
    __tablename__ = "keyed"
    id: Mapped[int] = mapped_column(primary_key=True)


def pay(db, **changes):
    return once(db, **{**KEY, "work": lambda: db.execute(INSERT).fetchone(), **changes})


def test_a_retry_gets_the_value_as_the_first_call_did(db, notes):
    for replayed, request in ((False, KEY["request"]), (True, '{"to": "é", "amount": 42.0}'),
                              (True, b'{"amount":42,"to":"\\u00e9"}')):
        with db.transaction():
            assert pay(db, request=request) == ([1], replayed)
    assert notes() == ["paid"]


@pytest.mark.parametrize("change", [{"request": "other"}, {"operation": "refund"}])
def test_another_request_is_a_mismatch(db, change):
    with db.transaction():
        pay(db)
        with pytest.raises(Mismatch):
            pay(db, **change)


def test_a_key_that_is_held_is_in_progress(db):
    def duplicate():
        with psycopg.connect() as other, pytest.raises(InProgress) as caught:
            pay(other)
        return caught.value.retry_after

    with db.transaction():
        assert pay(db, work=duplicate).value == 1


def test_a_key_lives_for_its_ttl(db):
    with db.transaction():
        pay(db, ttl="3 days")
    assert db.execute("""SELECT expires_at - now() BETWEEN '71 h' AND '72 h'
                         FROM idem_inspect('queue', 'k')""").fetchone() == (True,)


def test_work_that_failed_cannot_be_committed(db, notes):
    with pytest.raises(psycopg.Error) as caught, db.transaction():
        with pytest.raises(ZeroDivisionError):
            pay(db, work=lambda: db.execute(INSERT) and 1 / 0)
    assert (caught.value.sqlstate, notes()) == ("ID001", [])


def test_autocommit_is_refused_before_the_work(db, notes):
    with pytest.raises(psycopg.Error) as caught:
        pay(db)
    assert (caught.value.sqlstate, notes()) == ("ID001", [])


@pytest.mark.parametrize("scope", ["", None, 42])
def test_a_scope_must_name_someone(db, scope):
    with db.transaction(), pytest.raises(UsageError, match="scope"):
        pay(db, scope=scope)


def test_a_pool_is_no_connection():
    with pytest.raises(UsageError, match="but is a dict"):
        pay({})


def test_an_unfinished_lease_is_not_run_over(db, notes):
    db.execute("""SELECT idem_checkpoint('queue', 'k', token, lease => '0')
                  FROM idem_reserve('queue', 'k', 'x', lease => '1 min')""")
    with pytest.raises(UsageError, match="unfinished lease"), db.transaction():
        pay(db, request="x")
    assert notes() == []


def test_a_sessions_pending_rows_are_written_while_the_key_is_open(db):
    for replayed in (False, True):
        with Session(create_engine(URL, poolclass=NullPool)) as session, session.begin():
            assert once(session, **KEY, work=lambda: session.add(Keyed())) == (None, replayed)
    assert db.execute("SELECT key FROM keyed").fetchall() == [("k",)]


def test_sqlalchemy_commits_a_key_that_is_all_that_was_written():
    for replayed in (False, True):
        with create_engine(URL, poolclass=NullPool).connect() as connection:
            assert once(connection, **KEY, work=lambda: 7) == (7, replayed)
            connection.commit()


def test_asynchronous_connections_share_keys(notes):
    async def main():
        async with AsyncSession(create_async_engine(URL, poolclass=NullPool)) as session:
            first = await once_async(session, **KEY, work=lambda: session.scalar(text(INSERT)))
            await session.commit()
        async with await psycopg.AsyncConnection.connect() as connection:
            return first, await once_async(connection, **KEY, work=pytest.fail)

    assert (asyncio.run(main()), notes()) == (((1, False), (1, True)), ["paid"])


def test_asynchronous_work_needs_once_async(db):
    with pytest.raises(UsageError, match="asynchronous"), db.transaction():
        pay(db, work=lambda: asyncio.sleep(0))
