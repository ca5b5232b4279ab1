"""These suites run in the frameworks' own Python, against the package as its wheel installs it.

test_python_package.py starts them once for each edition, as the owner of an empty database.
"""

import contextlib
import re
import tempfile

import psycopg
import pytest

from pg_idempotency import install


@pytest.fixture(scope="session", autouse=True)
def schema():
    with psycopg.connect(autocommit=True) as db:
        install(db)
        db.execute("CREATE TABLE payments (id serial, note text, key text)")
        db.execute("CREATE TABLE keyed (id serial, key text NOT NULL DEFAULT idem_current_key())")


@pytest.fixture(autouse=True)
def db(schema):
    """A connection in autocommit, which sees what has been committed."""
    with psycopg.connect(autocommit=True) as db:
        db.execute("DELETE FROM payments; DELETE FROM keyed; SELECT idem_reset()")
        db.execute("SELECT setval('payments_id_seq', 1, false)")
        yield db


@pytest.fixture
def notes(db):
    return lambda: [note for note, in db.execute("SELECT note FROM payments ORDER BY id")]


class Traffic:
    """What a connection exchanged with the server, from libpq's trace."""

    trace = ""

    @property
    def round_trips(self):
        return self.trace.count("\tReadyForQuery\t")

    @property
    def sql(self):
        return "".join(re.findall(r"^F\t\d+\t(?:Parse|Query)\t(.*?)^[FB]\t", self.trace,
                                  re.DOTALL | re.MULTILINE))


@pytest.fixture
def watch():
    @contextlib.contextmanager
    def watching(connection):
        traffic = Traffic()
        with tempfile.NamedTemporaryFile("w+") as file:
            connection.pgconn.trace(file.fileno())
            connection.pgconn.set_trace_flags(psycopg.pq.Trace.SUPPRESS_TIMESTAMPS)
            try:
                yield traffic
            finally:
                connection.pgconn.untrace()
            file.seek(0)
            traffic.trace = file.read()
    return watching
