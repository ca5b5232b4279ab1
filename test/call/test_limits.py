"""Every stated limit, on a server whose processes have little memory.

At a limit the call works.  Past it comes our own refusal, and not "out of memory".
"""

import hashlib
import hmac
import json
import os

import psycopg
import pytest

from harness import Cluster, run, wait_until
from harness.installation import server_account
from support.errors import raises
from support.sql import row, value
from support.threads import in_background

MEGABYTE = 2**20
MAX_PAYLOAD = 64 * MEGABYTE
CAP = 640 * MEGABYTE

costly = pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="64 MB is tried on one version")


class CappedCluster(Cluster):
    def as_server(self, program, *arguments):
        return run("prlimit", f"--data={CAP}", self.installation.bindir / program, *arguments,
                   cwd=self.folder, env=self.environment(), **server_account())


@pytest.fixture(scope="module")
def cluster(installation):
    with CappedCluster(installation, {"idempotency.purge_interval": 0, "jit": "off"}) as server:
        yield server
        assert "terminated by signal" not in server.log()


@pytest.fixture(scope="module")
def shared_database(cluster):
    return cluster.create_database()


@pytest.fixture
def db(cluster, shared_database):
    """In a transaction that is never committed."""
    with cluster.connect(shared_database) as db, db.transaction(force_rollback=True):
        yield db


def assert_refused(db, message, query, *parameters):
    """The server's own "out of memory" can have our SQLSTATE, so the message counts too."""
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match=message) as caught:
        with db.transaction():
            db.execute(query, parameters or None)
    assert caught.value.diag.message_hint


def test_the_cap_holds(db):
    with raises("53200"):
        db.execute("SELECT length(repeat('x', %s))", (CAP,))


def string_of(size):
    """SQL for a JSON string of that many bytes.  As a constant, the planner would copy it."""
    return f"""('"{"x" * ((size - 2) % 1024)}'
                || repeat(repeat('x', 1024), (SELECT {(size - 2) // 1024})) || '"')"""


@costly
@pytest.mark.parametrize("sql_type", ["bytea", "text", "varchar", "json", "jsonb"])
def test_a_payload_of_each_type_at_the_default_limit(db, sql_type):
    """It comes from a table, as building it takes more memory than using it."""
    db.execute(f"CREATE TEMP TABLE payloads (excess integer, payload {sql_type});"
               "ALTER TABLE payloads ALTER payload SET STORAGE EXTERNAL")
    for excess in (0, 1):
        db.execute(f"INSERT INTO payloads"
                   f" VALUES ({excess}, {string_of(MAX_PAYLOAD + excess)}::{sql_type})")
    reserve = """SELECT outcome, coalesce(octet_length(body), length(body_binary))
                 FROM idem_reserve('s', 'k', (SELECT payload FROM payloads WHERE excess = %s))"""
    complete = "SELECT idem_complete('s', 'k', 200, payload) FROM payloads WHERE excess = %s"

    assert_refused(db, "request is too large", reserve, 1)
    assert row(db, reserve, 0) == ("new", None)
    assert_refused(db, "body is too large", complete, 1)
    db.execute(complete, (0,))
    assert row(db, reserve, 0) == ("replay", MAX_PAYLOAD)


@costly
@pytest.mark.parametrize("start, item, end", [("[", "0,", "0]"), ("[", '{"":0},', "0]"),
                                              ("", "[", ""), ("1e", "9", "")])
def test_the_costliest_json_at_the_default_limit(db, start, item, end):
    thousands = (MAX_PAYLOAD - len(start + end)) // (1000 * len(item))
    assert value(db, "SELECT length(idem_fingerprint(%s || repeat(%s, %s) || %s))",
                 start, item * 1000, thousands, end) == 32


@pytest.mark.parametrize("number", ["1e131071", "1e-16383"])
def test_small_jsonb_whose_text_is_huge(db, number):
    """The server writes a number out in full, so these 900 kB are gigabytes as text."""
    assert_refused(db, "request is too large", "SELECT idem_reserve('s', 'k', %s::jsonb)",
                   "[" + ",".join([number] * 100_000) + "]")


@pytest.mark.parametrize("name, call", [
    ("request", "idem_fingerprint({})"),
    ("operation", "idem_reserve('s', 'k', '', {})"),
    ("content", "idem_etag({})"),
    ("value", "idem_cache_put('s', 'k', (idem_cache_get('s', 'k')).token, {}, '1 h')")])
def test_every_payload_argument_obeys_the_setting(db, name, call):
    db.execute("SET idempotency.max_payload_size = '1MB'")
    assert_refused(db, f"{name} is too large", "SELECT " + call.format(string_of(MEGABYTE + 1)))
    assert value(db, "SELECT " + call.format(string_of(MEGABYTE))) is not None


@pytest.mark.parametrize("name, call", [
    ("headers", "SELECT idem_complete('s', 'k', 200, '', %s::jsonb, {token})"),
    ("progress", "SELECT idem_checkpoint('s', 'k', {token}, %s::jsonb)"),
    ("headers", "SELECT idem_cache_key('/', %s::jsonb, '{{a}}')")])
def test_a_jsonb_argument_counts_as_it_is_stored(db, name, call):
    token = value(db, "SELECT token FROM idem_reserve('s', 'k', '', lease => '1 h')")
    call = call.format(token=token)
    many = json.dumps({f"h{number}": "v" for number in range(50_000)})
    size = value(db, "SELECT pg_column_size(%s::jsonb) - 4", many)
    db.execute(f"SET idempotency.max_payload_size = {size - 1}")
    assert_refused(db, f"{name} is too large", call, many)
    db.execute(f"SET idempotency.max_payload_size = {size}")
    assert value(db, call, many)


@pytest.mark.parametrize("name, call", [
    ("scope", "idem_reserve(%s, 'k', '')"), ("key", "idem_reserve('s', %s, '')"),
    ("scope", "idem_once(%s, '{k}')"), ("key", "idem_once('s', ARRAY[%s])"),
    ("scope", "idem_http_reserve(%s, 'POST', '/', 'k', '')"),
    ("key", "idem_downstream_key('s', %s)"),
    ("scope", "idem_cache_get(%s, 'k')"), ("key", "idem_cache_get('s', %s)"),
    ("tag", "idem_cache_get('s', 'k', ARRAY[%s])"), ("tag", "idem_cache_invalidate_tag(%s)"),
    ("version", "idem_api_version_set(%s)")])
def test_names_have_255_bytes(db, name, call):
    for too_long in ("é" * 128, "k" * MEGABYTE):
        assert_refused(db, f"{name}.* is too long", f"SELECT {call}", too_long)
    assert value(db, f"SELECT {call}", "é" * 127 + "k")


@pytest.mark.parametrize("limit, message, call", [
    (1000, "too many tags", "idem_cache_get('s', 'k', array_fill('t'::text, ARRAY[(SELECT %s)]))"),
    (100, "too many names", "idem_cache_key('/', '{}', array_fill('a'::text, ARRAY[(SELECT %s)]))"),
    (100, "too many names",
     "idem_http_cache_headers('public', vary => array_fill('a'::text, ARRAY[(SELECT %s)]))"),
    (2048, "link is too long", "idem_api_version_set('v1', link => repeat('/', %s))")])
def test_lists_and_links(db, limit, message, call):
    for count in (limit + 1, 20_000_000):
        assert_refused(db, message, f"SELECT {call}", count)
    assert value(db, f"SELECT {call}", limit)


@pytest.mark.parametrize("argument", ["ttl", "wait", "lease"])
def test_a_length_of_time_has_1000_years(db, argument):
    call = f"SELECT outcome FROM idem_reserve('s', 'k', '', {argument} => %s)"
    for too_long in ("365250 days 1 us", "178000000 years"):
        assert_refused(db, "longer than 1000 years", call, too_long)
    assert value(db, call, "365250 days") == "new"


def test_open_reservations(db):
    reserve = "SELECT count(idem_reserve('s', n::text, '')) FROM generate_series(1, %s) AS n"
    for count in (1001, 1_000_000):
        assert_refused(db, "already has 1000 reservations open", reserve, count)
    assert value(db, reserve, 1000) == 1000


@pytest.mark.parametrize("opening, closing", [("[", "]"), ('{"a":', "}")])
def test_json_past_256_levels_is_compared_as_bytes(db, opening, closing):
    def spacing_matters(depth):
        text = opening * depth + "1" + closing * depth
        return value(db, "SELECT idem_fingerprint(%s) <> idem_fingerprint(%s)", text, text + " ")

    assert [spacing_matters(depth) for depth in (256, 257, 100_000)] == [False, True, True]


@pytest.mark.parametrize("spelling", ["{}", '"{}"'])
def test_a_key_header_that_is_too_long_is_an_outcome(db, spelling):
    for length, outcome in ((10 * MEGABYTE, "invalid"), (256, "invalid"), (255, "new")):
        assert value(db, "SELECT outcome FROM idem_http_reserve('s', 'POST', '/', %s, '')",
                     spelling.format("k" * length)) == outcome


def deliver(db, signatures=1, header_length=0, event_id="1", query_length=0):
    """A correctly signed webhook, padded.  Returns the outcome, or why it is invalid."""
    header = "ts=1," + "v1=0," * (signatures - 1) + "v1="
    header += hmac.new(b"secret", b"ts:1;", hashlib.sha256).hexdigest()
    result = row(db, "SELECT * FROM idem_webhook_receive('s', 'mercadopago', %s, %s::text,"
                     " '{secret}', %s)", json.dumps({"x-signature": header.ljust(header_length)}),
                 json.dumps({"id": event_id}), "q" * query_length)
    return result.body or result.outcome


@pytest.mark.parametrize("part, at, past, message", [
    ("signatures", 64, 65, "more than 64 signatures"),
    ("header_length", 8192, 8193, "header is longer than 8192 bytes"),
    ("query_length", 8192, 8193, "query is longer than 8192 bytes"),
    ("event_id", "e" * 255, "e" * 256, "1 to 255 bytes")], ids=lambda item: str(item)[:13])
def test_a_webhook_past_a_limit_is_an_outcome(db, part, at, past, message):
    assert message in deliver(db, **{part: past})
    assert deliver(db, **{part: at}) == "new"


def test_a_long_header_name_is_not_read_again_for_each_value(db):
    """That would be terabytes."""
    db.execute("SET statement_timeout = '5 min'; SELECT idem_reserve('s', 'k', '')")
    assert value(db, "SELECT idem_complete('s', 'k', 200, '', jsonb_build_object("
                     "repeat(repeat('h', 1000), 8000), array_fill(''::text, '{500000}')))")


# Each would run for many minutes, in a loop of ours, on arguments that are quick to build.
@pytest.mark.parametrize("call", [
    """idem_webhook_verify('github', '{"x-hub-signature-256": "sha256=0"}',
                           repeat(repeat('x', 1000), 4000), array_fill('s'::text, '{500000}'))""",
    """idem_complete('s', 'k', 200, '', jsonb_object_agg(repeat(repeat('h', 1000), 8000) || last,
                                                         array_fill(''::text, '{200000}')))
       FROM unnest('{B,a}'::text[]) AS last"""], ids=["secrets", "headers"])
def test_a_long_loop_can_be_cancelled(cluster, db, call):
    db.execute("SELECT idem_reserve('s', 'k', '')")
    running = in_background(db.execute, f"SELECT {call}")
    wait_until(lambda: cluster.value(
        "SELECT clock_timestamp() > query_start + '0.5 s' FROM pg_stat_activity"
        " WHERE pid = %s AND state = 'active'", db.info.backend_pid))
    db.cancel()
    with raises("57014"):
        running.result(timeout=60)
