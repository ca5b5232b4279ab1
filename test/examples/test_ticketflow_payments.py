"""examples/ticketflow over HTTP: whatever goes wrong, one charge and one payment row."""

import contextlib
import json
import time

import pytest

from harness import wait_until
from support.errors import raises
from support.sql import value
from support.threads import in_background, together

pytest_plugins = ["ticketflow_support"]


@pytest.fixture
def shop(shop):
    """Alice has reserved two seats.  By the end of every test she has paid for them once."""
    assert shop.reserve().status == 201
    yield shop
    shop.assert_paid_once()


def charged_but_unanswered(shop):
    shop.gateway_mode("hang")
    request = in_background(shop.pay)
    wait_until(shop.charges)
    return request


def restart(stack, **settings):
    stack.api.kill()
    stack.api.start({**stack.environment(), **settings})


def crash_after_the_charge(shop):
    request = charged_but_unanswered(shop)
    restart(shop.stack)
    assert isinstance(request.exception(), ConnectionError)
    shop.gateway_mode("ok")
    assert value(shop.db, "SELECT status FROM ticketflow_payment") == "pending"


def attempts(shop):
    return value(shop.db, "SELECT attempt FROM idem_inspect('user-1', 'pay')")


def test_400_then_201_then_a_replay_then_422(shop):
    missing = shop.pay(key=None)
    assert (missing.status, missing.headers["Content-Type"]) == (400, "application/problem+json")
    assert shop.pay(card="").status == 400
    assert shop.pay(user="bob").status == 404
    assert (shop.charges(), shop.count("payment"), shop.keys()) == ([], 0, 0)

    first, retry = shop.pay(), shop.pay()
    assert (first.status, first.replayed, retry.replayed) == (201, False, True)
    assert retry.lasting() == first.lasting()

    shop.reserve()
    assert shop.pay(card="amex").status == 422
    assert shop.pay(reservation=2).status == 422


def test_50_simultaneous_retries(shop):
    replies = together(lambda _: shop.pay(), range(50))
    (first,) = [reply for reply in replies if reply.status != 409 and not reply.replayed]
    assert first.status == 201
    assert all(reply.status == 409 or reply.lasting() == first.lasting() for reply in replies)

    replays = together(lambda _: shop.pay(), range(50))
    assert all(reply.replayed and reply.lasting() == first.lasting() for reply in replays)


def test_a_client_times_out_and_retries(shop):
    shop.gateway_mode("hang")
    with pytest.raises(TimeoutError):
        shop.pay(timeout=0.2)
    wait_until(shop.charges)

    early = shop.pay()
    assert early.status == 409 and 0 < int(early.headers["Retry-After"]) <= 60
    shop.gateway_mode("ok")
    wait_until(lambda: shop.pay().status != 409)
    late = shop.pay()
    assert (late.status, late.replayed, attempts(shop)) == (201, True, 1)


def test_the_application_is_killed_after_the_charge_and_the_client_retries(shop):
    crash_after_the_charge(shop)
    assert shop.pay().status == 409
    shop.lapse_leases()
    replies = together(lambda _: shop.pay(), range(10))
    assert [reply.status for reply in replies
            if reply.status != 409 and not reply.replayed] == [201]
    assert attempts(shop) == 2


def test_the_application_is_killed_after_the_charge_and_a_job_finishes(shop):
    crash_after_the_charge(shop)
    assert shop.stack.manage("idempotency_finish") == ""

    shop.lapse_leases()
    shop.gateway_mode("fail")
    with pytest.raises(RuntimeError, match="1 left for the next run"):
        shop.stack.manage("idempotency_finish")
    shop.gateway_mode("ok")
    wait_until(lambda: value(shop.db, "SELECT count(*) FROM idem_store.job_due()"))
    assert shop.stack.manage("idempotency_finish") == "payment 'user-1' 'pay': 201\n"
    assert attempts(shop) == 3

    retry = shop.pay()
    assert (retry.status, retry.replayed, retry.json()["status"]) == (201, True, "succeeded")


def test_a_holder_that_was_taken_over_steps_aside(shop):
    old = charged_but_unanswered(shop)
    shop.lapse_leases()
    new = in_background(shop.pay)
    wait_until(lambda: attempts(shop) == 2)
    shop.gateway_mode("ok")
    assert old.result().status == 409 and "taken this request over" in old.result().json()["detail"]
    assert new.result().status == 201
    assert shop.pay().lasting() == new.result().lasting()


def test_the_gateway_fails_and_recovers(shop):
    shop.gateway_mode("fail")
    assert [shop.pay().status for _ in range(2)] == [503, 503]
    shop.gateway_mode("ok")
    assert (shop.pay().status, attempts(shop)) == (201, 3)


def test_the_gateway_charges_and_times_out(shop):
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(restart, shop.stack)
        restart(shop.stack, GATEWAY_TIMEOUT="0.2")
        shop.gateway_mode("hang")
        assert shop.pay().status == 503
        wait_until(shop.charges)
    shop.gateway_mode("ok")
    assert shop.pay().status == 201


def test_a_declined_card_is_final_for_its_key_only(shop):
    declined, retry = shop.pay("first", card="declined"), shop.pay("first", card="declined")
    assert declined.status == 402 and retry.replayed and retry.lasting() == declined.lasting()
    assert shop.pay("second").status == 201

    # The declined attempt has a row of its own, and the other is the one payment.
    assert shop.db.execute("DELETE FROM ticketflow_payment WHERE status = 'declined'").rowcount == 1


def test_ten_tabs_with_ten_keys(shop):
    with shop.holding("LOCK ticketflow_payment IN SHARE MODE"):
        replies = in_background(together, shop.pay, [f"tab{number}" for number in range(10)])
        shop.wait_until_blocked(5)
    assert sorted(reply.status for reply in replies.result()) == [201] + [409] * 9
    assert shop.keys() == 1


def test_a_retry_after_both_we_and_the_gateway_have_forgotten_the_key(shop):
    first = shop.pay()
    shop.db.execute("UPDATE idem_store.keys SET expires_at = now()")
    shop.gateway_mode("fail")  # so that any call to it shows

    assert shop.pay(card="amex").status == 422
    retry = shop.pay()
    assert not retry.replayed and retry.lasting() == first.lasting()


def test_the_table_itself_refuses_a_second_payment(shop):
    shop.pay()
    shop.reserve()
    # A declined payment is no second payment, so only its key can be at fault.
    for *payment, sqlstate in ((1, "pay", "declined", "23505"), (1, "new", "succeeded", "23505"),
                               (2, "", "succeeded", "23514")):
        with raises(sqlstate):
            shop.db.execute("""INSERT INTO ticketflow_payment (customer_id, reservation_id,
                                   idempotency_key, card, amount_cents, status)
                               VALUES (1, %s, %s, 'visa', 1, %s)""", payment)


def test_paying_and_cancelling_exclude_each_other(shop):
    request = charged_but_unanswered(shop)
    assert shop.call("DELETE", "reservations/1/").status == 409
    shop.gateway_mode("ok")
    assert request.result().status == 201

    shop.reserve()
    shop.call("DELETE", "reservations/2/")
    assert shop.pay("other", reservation=2).status == 409


def deliver(shop):
    """Have the gateway send the charge's webhook, and return the status that it got."""
    return shop.gateway("POST", "/deliveries", {"charge": shop.charges()[0]["id"]}).status


def test_a_webhook_is_delivered_three_times_and_two_at_once(shop):
    shop.pay()
    with shop.holding("LOCK ticketflow_ticket"):
        first = in_background(deliver, shop)
        shop.wait_until_blocked()
        assert deliver(shop) == 409
    assert (first.result(), deliver(shop)) == (200, 200)
    assert shop.count("ticket") == 2


def test_a_webhook_handler_fails_and_the_event_is_redelivered(shop):
    shop.pay()
    shop.db.execute("ALTER TABLE ticketflow_ticket ADD CONSTRAINT broken CHECK (number < 2)")
    status = deliver(shop)
    shop.db.execute("ALTER TABLE ticketflow_ticket DROP CONSTRAINT broken")
    assert (status, shop.count("ticket")) == (500, 0)
    assert (deliver(shop), shop.count("ticket")) == (200, 2)

    shop.db.execute("""UPDATE idem_store.keys SET created_at = created_at - interval '29 h',
                                                  expires_at = expires_at - interval '29 h'""")
    assert (deliver(shop), shop.count("ticket")) == (200, 2)

    # The event's id is all that counts.
    changed = {"charge": shop.charges()[0]["id"], "note": "resent by hand"}
    assert shop.gateway("POST", "/deliveries", changed).status == 200
    assert shop.count("ticket") == 2


def test_a_webhook_arrives_instead_of_the_answer(shop):
    crash_after_the_charge(shop)
    assert deliver(shop) == 200
    shop.lapse_leases()
    shop.gateway_mode("fail")  # so that any call to it shows
    assert (shop.pay().status, shop.count("ticket")) == (201, 2)


@pytest.mark.parametrize("signature", [None, "v1," + "A" * 43 + "=", "v1,", "v1," + "A" * 8000,
                                       "\xff", "v1,\0"], ids=lambda text: ascii(text)[:10])
def test_an_unsigned_webhook_gets_400_and_cannot_shut_out_the_real_one(shop, signature):
    shop.pay()
    (charge,) = shop.charges()
    reply = shop.call("POST", "/webhooks/gateway/",
                      json.dumps({"type": "charge.succeeded", "data": charge}).encode(), user=None,
                      webhook_id="evt_" + charge["id"], webhook_timestamp=str(int(time.time())),
                      webhook_signature=signature)
    assert (reply.status, shop.count("ticket"), shop.keys()) == (400, 0, 1)
    assert (deliver(shop), shop.count("ticket")) == (200, 2)
