"""examples/ticketflow over HTTP: the Idempotency-Key contract, on reservations."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, run, wait_until
from support.processes import is_listening
from support.sql import value
from support.threads import in_background, together

pytest_plugins = ["ticketflow_support"]


def test_an_ordinary_owner_has_migrated_and_the_models_agree(shop):
    assert shop.db.execute("""SELECT rolname, rolsuper FROM pg_extension JOIN pg_roles r
                              ON r.oid = extowner WHERE extname = 'idempotency'
                           """).fetchall() == [("ticketflow", False)]
    assert "No changes" in shop.stack.manage("makemigrations", "--check", "--dry-run", "ticketflow")


def test_a_retry_gets_the_same_bytes(shop):
    first = shop.reserve("k")
    assert (first.status, first.replayed) == (201, False)
    assert shop.call("GET", first.headers["Location"]).body == first.body

    # The replay is what was sent, and not the row as it is now.
    shop.call("DELETE", "reservations/1/")
    for retry in (shop.reserve("k"), shop.reserve('"k"'),
                  shop.call("POST", "reservations/", b'{"seats":2.0,\r\n"event":1}', key="k")):
        assert retry.replayed and retry.lasting() == first.lasting()
    assert shop.count("reservation") == 1


def test_another_request_under_the_key_gets_422(shop):
    shop.reserve("k")
    refusal = shop.reserve("k", seats=3)
    assert (refusal.status, refusal.headers["Content-Type"]) == (422, "application/problem+json")
    assert shop.pay("k").status == 422
    assert (shop.count("reservation"), shop.charges()) == (1, [])


@pytest.mark.parametrize("key", ["", '""', '"open', "k" * 256, "k" * 8000, '"\xff"', "a\0b"],
                         ids=lambda key: ascii(key[:8]) + str(len(key)))
def test_a_bad_key_gets_400(shop, key):
    assert shop.reserve(key).status == 400
    assert (shop.count("reservation"), shop.keys()) == (0, 0)


def test_keys_belong_to_their_user_and_are_optional_here(shop):
    replies = [shop.reserve("k"), shop.reserve("k", user="bob"), shop.reserve(), shop.reserve()]
    assert [reply.json()["id"] for reply in replies] == [1, 2, 3, 4]
    assert shop.reserve("k", user=None).status == 401
    assert shop.keys() == 2


@pytest.mark.parametrize("event, seats, message", [(1, 9, "At most 10"), (2, 3, "Not enough")],
                         ids=["raised", "returned"])
def test_a_400_after_a_write_keeps_neither_the_row_nor_the_key(shop, event, seats, message):
    shop.reserve(event=event)
    refusal = shop.reserve("k", event, seats)
    assert refusal.status == 400 and message in refusal.json()["seats"][0]
    assert (shop.count("reservation"), shop.keys()) == (1, 0)

    shop.call("DELETE", "reservations/1/")
    retry = shop.reserve("k", event, seats)
    assert (retry.status, retry.replayed) == (201, False)
    assert retry.json()["id"] == 3, "the refused request had inserted number 2"


@pytest.mark.parametrize("body, content_type, status", [
    (b"{", "application/json", 400), (b"\xff\0", "application/json", 400),
    (b"", "application/json", 400), (b"x", "multipart/form-data", 400), (b"x", "text/plain", 415)])
def test_a_bad_body_leaves_the_key_free(shop, body, content_type, status):
    reply = shop.call("POST", "reservations/", body, key="k", content_type=content_type)
    assert reply.status == status
    assert shop.reserve("k").status == 201


def test_a_multipart_retry_with_another_boundary_is_replayed(shop):
    def upload(boundary, proof, seats=b"2", order=list):
        parts = [b'name="event"\r\n\r\n1', b'name="seats"\r\n\r\n' + seats,
                 b'name="proof"; filename="card.png"\r\n\r\n' + proof]
        body = b"".join(b"--%s\r\nContent-Disposition: form-data; %s\r\n" % (boundary, part)
                        for part in order(parts)) + b"--%s--\r\n" % boundary
        return shop.call("POST", "reservations/", body, key="k",
                         content_type=f"multipart/form-data; boundary={boundary.decode()}")

    proof = bytes(range(256))
    first, retry = upload(b"first", proof), upload(b"second", proof, order=reversed)
    assert first.status == 201 and retry.replayed and retry.lasting() == first.lasting()
    assert upload(b"first", proof[::-1]).status == 422
    assert upload(b"first", proof, seats=b"3").status == 422
    assert shop.db.execute("SELECT proof FROM ticketflow_reservation").fetchall() == [(proof,)]


def test_a_slow_holder_and_50_duplicates_leave_the_five_workers_free(shop):
    with shop.holding("SELECT FROM ticketflow_event WHERE id = 1 FOR UPDATE"):
        holder = in_background(shop.reserve, "slow")
        shop.wait_until_blocked()
        *duplicates, other = together(lambda arguments: shop.reserve(*arguments),
                                      [("slow", 1)] * 50 + [("other", 2)])
        assert {(reply.status, reply.headers["Retry-After"]) for reply in duplicates} == {
            (409, "1")}
        assert other.status == 201 and not holder.done()
    assert holder.result().lasting() == shop.reserve("slow").lasting()
    assert shop.count("reservation") == 2


def test_a_lost_database_connection_frees_the_key(shop):
    with shop.holding("SELECT FROM ticketflow_event WHERE id = 1 FOR UPDATE"):
        doomed = in_background(shop.reserve, "k")
        shop.wait_until_blocked()
        assert value(shop.db, "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
                              "WHERE wait_event_type = 'Lock'")
        assert doomed.result().status == 500
    assert shop.reserve("k").status == 201
    assert shop.count("reservation") == 1


def test_an_expired_key_pays_another_amount_under_another_downstream_key(shop):
    """The gateway still remembers the first downstream key, and would refuse it with 422."""
    shop.reserve()
    shop.reserve(seats=3)
    assert shop.pay().status == 201
    shop.db.execute("UPDATE idem_store.keys SET expires_at = now()")
    assert shop.pay(reservation=2).status == 201
    first, second = shop.charges()
    assert (first["amount_cents"], second["amount_cents"]) == (8400, 12600)
    assert first["key"] != second["key"]


def test_delete_needs_no_key(shop):
    shop.reserve()
    assert shop.call("DELETE", "reservations/1/", user="bob").status == 404
    assert not shop.call("GET", "reservations/1/").json()["cancelled"]
    assert [shop.call("DELETE", "reservations/1/").status for _ in range(2)] == [204, 204]
    assert shop.call("GET", "reservations/1/").json()["cancelled"]
    assert shop.keys() == 0


@pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="make example is tried on one version")
def test_make_example_prints_lines_that_work_and_cleans_up_after_ctrl_c():
    def shell(line):
        return run("sh", "-c", line, env={**os.environ, "no_proxy": "127.0.0.1"})

    with subprocess.Popen(["make", "-s", "example"], cwd=ROOT, text=True, stdout=subprocess.PIPE,
                          start_new_session=True) as task:
        try:
            text = ""
            while "Ctrl-C" not in text:
                text += task.stdout.readline() or pytest.fail("it ended early: " + text)
            reserve, pay, charges, tickets, v2, v1, usage = re.findall("^  (.*)", text, re.M)
            for line in (reserve, pay):
                assert "201 Created" in shell(line)
                assert "idempotent-replayed: true" in shell(line)
            assert shell(charges).count("ch_") == 1
            wait_until(lambda: re.search(r'"tickets":\[\d,\d\]', shell(tickets)))
            assert "price_cents" in shell(v2) and "sunset" in shell(v1)
            assert "alice" in shell(usage)
        finally:
            os.killpg(task.pid, signal.SIGINT)

    workspace = Path(re.findall(r"/tmp/idem-[^/]+", usage)[0])
    wait_until(lambda: not workspace.exists())
    for port in set(re.findall(r"127\.0\.0\.1:(\d+)", text)):
        wait_until(lambda: not is_listening(int(port)))
