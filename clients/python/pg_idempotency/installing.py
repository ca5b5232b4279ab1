"""Installing whichever edition the server can run."""

from importlib import resources
from typing import Literal

from .database import COMMIT, Connection, Statement, is_idle, resolved, run_now, send
from .errors import UsageError
from .plain import connection_of

Edition = Literal["extension", "portable"]

VERSION = "1.2.0"

# The Node package takes the same lock.
LOCK = Statement("""SELECT pg_catalog.pg_advisory_xact_lock(
                               pg_catalog.hashtextextended('pg-idempotency install', 0))""")
VERSIONS = Statement("""
    SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'idempotency')
               AS extension,
           (SELECT default_version FROM pg_catalog.pg_available_extensions
            WHERE name = 'idempotency') AS offered,
           EXISTS (SELECT FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace AS n
                   ON n.oid = pronamespace
                   WHERE nspname = 'idem_store' AND proname = 'portable_version') AS portable""")


def suffices(version: str | None) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in text.split(".")]
    return version is not None and numbers(version) >= numbers(VERSION)


async def install_edition(connection: Connection) -> Edition:
    await send(connection, LOCK)
    (found,) = await send(connection, VERSIONS)
    if found["extension"]:
        if not suffices(found["extension"]):
            raise UsageError(f"the extension idempotency is at {found['extension']}, and this "
                             f"package needs {VERSION}: install that on the server, and run "
                             "ALTER EXTENSION idempotency UPDATE")
        return "extension"
    if found["portable"]:
        (row,) = await send(connection, Statement("SELECT idem_store.portable_version()"))
        if suffices(row["portable_version"]):
            return "portable"
    elif suffices(found["offered"]):
        await send(connection, Statement("CREATE EXTENSION idempotency"))
        return "extension"
    script = resources.files("pg_idempotency").joinpath("portable.sql")
    await send(connection, Statement(script.read_text(encoding="utf-8")))
    return "portable"


async def install_async(db: object) -> Edition:
    """As install(), for an asynchronous connection or session."""
    connection = await connection_of(db)
    if not is_idle(connection):
        return await install_edition(connection)
    try:
        # At a higher isolation level we would not see what the lock's last holder installed.
        await send(connection, Statement("BEGIN"),
                   Statement("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
        edition = await install_edition(connection)
        await send(connection, COMMIT)
        return edition
    finally:
        await resolved(connection.rollback())


def install(db: object) -> Edition:
    """Install an edition unless one is there, in the caller's transaction or else in its own."""
    return run_now(install_async(db))
