"""examples/ticketflow over HTTP: the cached catalogue, conditional writes and versions."""

import email.utils
import re

import pytest

from support.sql import row, value
from support.threads import in_background, together

pytest_plugins = ["ticketflow_support"]

JAZZ = {"id": 1, "name": "Jazz night", "capacity": 200, "price_cents": 4200}


@pytest.fixture
def shop(shop):
    shop.db.execute("""UPDATE ticketflow_event SET name = 'Jazz night', price_cents = 4200
                       WHERE id = 1; TRUNCATE idem_store.api_usage""")
    return shop


def catalogue(shop, version="v2", **headers):
    return shop.call("GET", f"/api/{version}/events/", user=None, **headers)


def put(shop, if_match, user="staff", **changes):
    return shop.call("PUT", "events/1/", {**JAZZ, **changes}, user=user, if_match=if_match)


def etag(shop):
    return shop.call("GET", "events/1/").headers["ETag"]


def test_the_catalogue_is_cached_and_revalidated(shop):
    first = catalogue(shop)
    assert (first.headers["X-Cache"], first.json()[0]) == ("fill", JAZZ)
    assert first.headers["Cache-Control"] == "public, no-cache"
    tag = first.headers["ETag"]

    with shop.holding("LOCK ticketflow_event"):
        hit = catalogue(shop)
        assert (hit.headers["X-Cache"], hit.headers["ETag"], hit.body) == ("hit", tag, first.body)
        for condition in (tag, "W/" + tag, f'"a,b", {tag}', "*"):
            reply = catalogue(shop, if_none_match=condition)
            assert (reply.status, reply.headers["ETag"], reply.body) == (304, tag, b"")
        for condition in ('"other"', '"', tag[1:]):
            assert catalogue(shop, if_none_match=condition).body == first.body


def test_the_catalogue_changes_as_soon_as_an_event_does(shop):
    old = {version: catalogue(shop, version).headers["ETag"] for version in ("v1", "v2")}
    assert put(shop, "*", name="Blues").status == 200
    for version, tag in old.items():
        reply = catalogue(shop, version, if_none_match=tag)
        assert (reply.status, reply.json()[0]["name"]) == (200, "Blues")

    shop.db.execute("UPDATE ticketflow_event SET name = 'By hand' WHERE id = 1")
    assert catalogue(shop).json()[0]["name"] == "By hand"


def test_a_reader_that_loaded_the_old_row_does_not_leave_it_in_the_cache(shop):
    # The view stops the reader in mid-query, when its snapshot is taken.
    shop.db.execute("""ALTER TABLE ticketflow_event RENAME TO events;
                       CREATE VIEW ticketflow_event AS SELECT * FROM events
                           WHERE pg_advisory_xact_lock_shared(1) IS NOT NULL;
                       GRANT SELECT ON ticketflow_event TO ticketflow""")
    try:
        with shop.holding("SELECT pg_advisory_xact_lock(1)"):
            reader = in_background(catalogue, shop)
            shop.wait_until_blocked()
            shop.db.execute("UPDATE events SET name = 'Blues' WHERE id = 1")
        assert reader.result().json()[0]["name"] == "Jazz night"
        assert catalogue(shop).json()[0]["name"] == "Blues"
    finally:
        shop.db.execute("DROP VIEW ticketflow_event; ALTER TABLE events RENAME TO ticketflow_event")


def test_a_stampede_has_one_filler(shop):
    replies = together(lambda _: catalogue(shop), range(20))
    assert [reply.headers["X-Cache"] for reply in replies].count("fill") == 1
    assert all(reply.json()[0] == JAZZ for reply in replies)


def test_a_fill_that_fails_lets_the_next_request_try(shop):
    shop.db.execute("ALTER TABLE ticketflow_event RENAME name TO title")
    status = catalogue(shop).status
    shop.db.execute("ALTER TABLE ticketflow_event RENAME title TO name")
    assert (status, catalogue(shop).headers["X-Cache"]) == (500, "fill")


def test_put_is_idempotent_with_no_key(shop):
    first, again = put(shop, "*", name="Blues"), put(shop, "*", name="Blues")
    assert (first.status, first.json()) == (200, {**JAZZ, "name": "Blues"})
    assert again.lasting() == first.lasting()
    assert (shop.count("event"), shop.keys()) == (2, 0)


def test_put_is_guarded_by_if_match(shop):
    tag = etag(shop)
    assert put(shop, None, name="Blues").status == 428
    assert put(shop, tag, user="alice", name="Blues").status == 403
    assert put(shop, tag, price_cents=-1).status == 400
    for condition in ('"old"', "W/" + tag, tag[:-1], tag + " x", ""):
        assert put(shop, condition, name="Blues").status == 412
    assert shop.call("GET", "events/1/", if_none_match=tag).status == 304

    assert put(shop, tag, name="Blues").status == 200
    assert put(shop, tag, name="Folk").status == 412
    assert shop.call("GET", "events/1/", if_none_match=tag).json()["name"] == "Blues"


def test_of_two_editors_with_one_etag_one_wins(shop):
    tag = etag(shop)
    with shop.holding("SELECT FROM ticketflow_event WHERE id = 1 FOR UPDATE"):
        edits = in_background(together, lambda name: put(shop, tag, name=name), ["Blues", "Folk"])
        shop.wait_until_blocked(2)
    winner, loser = sorted(edits.result(), key=lambda reply: reply.status)
    assert (winner.status, loser.status) == (200, 412)
    assert catalogue(shop).json()[0] == winner.json()


def test_v1_keeps_its_price_beside_v2(shop):
    old = shop.call("GET", "/api/v1/events/1/")
    assert old.json() == {"id": 1, "name": "Jazz night", "capacity": 200, "price": "42.00"}
    assert shop.call("PUT", "/api/v1/events/1/", {**old.json(), "price": "19.99"}, user="staff",
                     if_match=old.headers["ETag"]).status == 200
    assert catalogue(shop, "v1").json()[0]["price"] == "19.99"
    assert catalogue(shop, "v2").json()[0] == {**JAZZ, "price_cents": 1999}


def test_every_v1_response_announces_the_end(shop):
    def post(path, body, key):
        return shop.call("POST", "/api/v1/reservations/" + path, body, key=key)

    replies = [catalogue(shop, "v1"), catalogue(shop, "v1", if_none_match="*"),
               post("", {}, "r"), *(post("", {"event": 1, "seats": 2}, "r") for _ in range(2)),
               *(post("1/payments/", {"card": "visa"}, "p") for _ in range(2))]
    assert [reply.status for reply in replies] == [200, 304, 400, 201, 201, 201, 201]
    for reply in replies:
        (deprecation,) = reply.headers.get_all("Deprecation")
        sunset = email.utils.parsedate_to_datetime(reply.headers["Sunset"]).timestamp()
        assert round((sunset - int(deprecation.removeprefix("@"))) / 86400) == 180
        assert reply.headers["Link"] == '<https://example.com/moving-to-v2>; rel="deprecation"'
    shop.assert_paid_once()
    assert not {"deprecation", "sunset", "link"} & set(catalogue(shop).lasting()[1])


def test_v1_is_gone_after_its_sunset_and_v3_never_was(shop):
    before = row(shop.db, "SELECT * FROM idem_store.api_versions WHERE version = 'v1'")
    shop.db.execute("SELECT idem_api_version_set('v1', sunset_at => now())")
    try:
        gone = shop.call("POST", "/api/v1/reservations/", {"event": 1, "seats": 2})
        assert (gone.status, gone.headers["Content-Type"]) == (410, "application/problem+json")
        assert (shop.count("reservation"), catalogue(shop).status) == (0, 200)
        assert value(shop.db, "SELECT requests FROM idem_api_usage() WHERE version = 'v1'") == 1
    finally:
        shop.db.execute("SELECT idem_api_version_set(%s, %s, %s, %s)", before)
    assert catalogue(shop, "v3").status == 404


def test_the_command_prints_who_still_calls_v1(shop):
    together(lambda _: shop.call("GET", "/api/v1/events/", user="bob"), range(12))
    for _ in range(2):
        assert shop.call("POST", "/api/v1/reservations/", {}, key="k").status == 400
    catalogue(shop, "v1")
    shop.call("GET", "events/", user="staff")

    report = shop.stack.manage("api_usage", "v1")
    assert re.findall(r"^(\S+) +(\d+)  \d{4}-", report, re.M) == [
        ("bob", "12"), ("alice", "2"), ("AnonymousUser", "1")]
