"""What one provider sends or expects that the others do not."""

import dataclasses
import json

import pytest

from support.deliveries import OTHER_SECRET, Delivery, deliver
from support.sql import value


def notification(data_id, **body):
    return deliver("mercadopago", body=json.dumps(body).encode(), data_id=data_id)


@pytest.mark.parametrize("resource, data_id, topic", [
    ("4821", "4821", "topic_merchant_order_wh"), ("4821", "", "topic_merchant_order_wh"),
    (4821, "4821", "any_other"), ("ORD01", "ord01", "any_other")])
def test_an_id_that_names_the_resource_is_no_event_id(db, resource, data_id, topic):
    opened, closed = (notification(data_id, id=resource, type=topic, status=status)
                      for status in ("opened", "closed"))
    results = [delivery.handle(db) for delivery in (opened, closed, opened, closed)]
    assert [result.outcome for result in results] == ["new", "new", "duplicate", "duplicate"]
    assert results[1].key == value(db, "SELECT lower(%s) || ':' || encode(idem_fingerprint(%s),"
                                       " 'hex')", str(resource), closed.body)

    respaced = dataclasses.replace(closed, body=closed.body.replace(b", ", b",\r\n"))
    assert respaced.handle(db).outcome == "duplicate"


def test_other_ids_are_event_ids(db):
    for number, topic in enumerate(["payment", None, 7, {"type": "topic_merchant_order_wh"}]):
        assert notification("4821", id=number, type=topic).handle(db)[:2] == ("new", str(number))
    order = b'{"id": "4821", "type": "topic_merchant_order_wh"}'
    assert deliver("stripe", body=order).handle(db)[:2] == ("new", "4821")


def test_shopify_gets_401_for_a_bad_signature_alone(db):
    forged = deliver("shopify", secret=OTHER_SECRET).handle(db)
    assert (forged.outcome, forged.status) == ("invalid", 401)
    assert json.loads(forged.body) == {"type": "about:blank", "title": "Unauthorized",
                                       "status": 401, "detail": "No signature matches.",
                                       "code": "signature_invalid"}
    nameless = deliver("shopify").with_headers({"x-shopify-webhook-id": None}).handle(db)
    assert (nameless.outcome, nameless.status) == ("invalid", 400)


def test_slacks_certificate_check_is_answered_and_never_handled(db):
    for body in (b"ssl_check=1&token=t", b"token=t&ssl_check=1", b"command=/pay&ssl_check=1&a"):
        check = Delivery("slack", {}, body)
        assert check.handle(db)[:5] == ("invalid", None, 200, {}, "")
        assert not check.verify(db)
    for body in (b"", b"ssl_check=10", b"text=ssl_check=1", b"ssl_check=0&"):
        assert Delivery("slack", {}, body).handle(db).status == 400
    assert Delivery("stripe", {}, b"ssl_check=1").handle(db).status == 400


def test_a_copy_of_a_slack_command_is_not_told_from_the_first(db):
    command = deliver("slack", body=b"command=/pay&trigger_id=1.2.a")
    assert [command.handle(db)[:3] for _ in range(2)] == [("unkeyed", None, None)] * 2
