"""Every statement that the package sends for a request, as clients/PROTOCOL.md describes them.

Durations and JSON travel as text, so that the application's adapters make no difference.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Statement(NamedTuple):
    sql: str
    parameters: Sequence[object] = ()


class UserScope(str):
    """A user's scope, which needs the schema's name too if each tenant has a schema.

    "tables" are those that every tenant has.
    """

    tables: list[str]


BEGIN = Statement("BEGIN")
COMMIT = Statement("COMMIT")
ROLLBACK = Statement("ROLLBACK")
SETTLE = Statement("SELECT idem_store.call_settle()")
ISOLATION = Statement("SELECT pg_catalog.current_setting('transaction_isolation') AS level")
PURGE = Statement("SELECT idem_purge_if_due() AS seconds")

# Code in outside() may wait for a lock of its own request, and the server sees no deadlock there.
LIMIT_LOCK_WAITS = Statement("SET LOCAL lock_timeout = '3 s'")

RESULT = """outcome, key, status, headers::text, body, body_binary, retry_after, token, attempt,
            progress::text"""

USER_SCOPE = """
    CASE WHEN current_schema = 'public' OR NOT EXISTS (
                  SELECT FROM pg_catalog.pg_class
                  WHERE relname = ANY (${tables}::text[]::name[]) AND relkind IN ('r', 'p')
                    AND relnamespace::regnamespace::text <> quote_ident(current_schema))
         THEN $1::text ELSE current_schema || '/' || $1::text END"""


def set_isolation(level: str) -> Statement:
    """The level is one that the options have checked."""
    return Statement(f"SET TRANSACTION ISOLATION LEVEL {level}")


def savepoint(number: int) -> Statement:
    return Statement(f"SAVEPOINT idempotency_{number}")


def release(number: int) -> Statement:
    return Statement(f"RELEASE idempotency_{number}")


def rollback_to(number: int) -> Statement:
    return Statement(f"ROLLBACK TO idempotency_{number}")


def writing_functions(names: list[str]) -> Statement:
    """Which of these names belong to an application's function that may write."""
    return Statement("""SELECT proname::text AS name FROM pg_catalog.pg_proc
                        WHERE proname = ANY ($1::text[]::name[]) AND provolatile = 'v'
                          AND pronamespace <> 'pg_catalog'::regnamespace""", (names,))


def reservation(call: str, scope: str, *arguments: object,
                final: str = "idem_http_final()") -> Statement:
    """Select an idem_result, with the scope, the final statuses and the role.

    The call names the scope "scope", and its other arguments from $2 on.
    """
    given = "$1::text"
    if isinstance(scope, UserScope):
        arguments += (scope.tables,)
        given = USER_SCOPE.format(tables=len(arguments) + 1)
    return Statement(f"""SELECT {RESULT}, scope, {final}::text AS final,
                                pg_catalog.current_setting('role') AS role
                         FROM (SELECT {given} AS scope) AS given, {call}""",
                     (str(scope), *arguments))


def reserve(scope: str, method: str, target: str, key: str | None, body: bytes, required: bool,
            ttl: str | None, wait: str | None) -> Statement:
    return reservation("""idem_http_reserve(scope, $2::text, $3::text, $4::text, $5::bytea,
                              $6::boolean, $7::text::interval, $8::text::interval)""",
                       scope, method, target, key, body, required, ttl, wait)


def receive(scope: str, provider: str, headers: str, body: bytes, secrets: list[str], query: str,
            tolerance: str | None, ttl: str | None) -> Statement:
    return reservation("""idem_webhook_receive(scope, $2::text, $3::text::jsonb, $4::bytea,
                              $5::text[], $6::text, $7::text::interval, $8::text::interval)""",
                       scope, provider, headers, body, secrets, query, tolerance, ttl)


def reserve_plain(scope: str, key: str, request: bytes, operation: str, ttl: str | None,
                  wait: str | None) -> Statement:
    """It asks for no final statuses, as the caller's search path may not reach their function."""
    return reservation("""idem_store.once_reserve(scope, $2::text, $3::bytea, $4::text,
                              $5::text::interval, $6::text::interval)""",
                       scope, key, request, operation, ttl, wait, final="NULL")


def complete(scope: str, key: str, status: int, body: bytes, headers: str, role: str) -> Statement:
    return Statement("""SELECT idem_store.http_complete($1::text, $2::text, $3::bigint, $4::bytea,
                                                        $5::text::jsonb) IS NULL
                        FROM pg_catalog.set_config('role', $6::text, true)""",
                     (scope, key, status, body, headers, role))


INSTALL_LOCK = Statement("""SELECT FROM pg_catalog.pg_advisory_xact_lock(
                                pg_catalog.hashtextextended('pg-idempotency install', 0))""")
INSTALLED = Statement("""
    SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'idempotency')
               AS extension,
           (SELECT default_version FROM pg_catalog.pg_available_extensions
            WHERE name = 'idempotency') AS offered,
           (SELECT pg_catalog.pg_has_role(nspowner, 'USAGE')
            FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace AS n ON n.oid = pronamespace
            WHERE nspname = 'idem_store' AND proname = 'portable_version') AS owns_portable""")
PORTABLE_VERSION = Statement("SELECT idem_store.portable_version() AS version")
CREATE_EXTENSION = Statement("CREATE EXTENSION idempotency")


def install_offline(script: str, version: str) -> str:
    """A statement that chooses as install() does, for a script that someone runs later."""
    return f"""DO $pg_idempotency$
DECLARE
    ours CONSTANT integer[] := string_to_array('{version}', '.');
    present record;
BEGIN
    PERFORM FROM ({INSTALL_LOCK.sql}) AS lock;
    {INSTALLED.sql} INTO present;
    IF string_to_array(present.extension, '.')::integer[] < ours THEN
        RAISE 'this package needs idempotency {version}: run ALTER EXTENSION idempotency UPDATE';
    ELSIF present.extension IS NOT NULL THEN
        RETURN;
    ELSIF present.owns_portable IS NOT NULL THEN
        IF (string_to_array(idem_store.portable_version(), '.')::integer[], true)
           > (ours, present.owns_portable) THEN
            RETURN;
        END IF;
    ELSIF string_to_array(present.offered, '.')::integer[] >= ours THEN
        {CREATE_EXTENSION.sql};
        RETURN;
    END IF;
    EXECUTE $portable_edition${script}$portable_edition$;
END $pg_idempotency$"""
