"""A key or a job that one language began is replayed or finished by every other."""

import hashlib
import json

import pytest

from caller import Body, as_json, multipart, urlencoded
from discovery import packages
from job_scripts import call, pay, straight, transaction
from support.sql import value

pytestmark = pytest.mark.usefixtures("ours")

FIELDS = [("note", "café 💳"), ("tag", "b"), ("tag", "a"), ("blank", "")]
FORM = {"note": ["café 💳"], "tag": ["b", "a"], "blank": [""]}
FILES = {"file": [["reçu.txt", "text/csv", hashlib.sha256(b"1,2\r\n").hexdigest()]]}
JSON = Body("application/json", '{"note": "café 💳", "n": [1.50, null, {"é": true}]}'.encode())
BYTES = Body("application/octet-stream", bytes(range(256)))

# The request's target and body, and the operation and body that are fingerprinted.
REQUESTS = {
    "json": ("/payments", JSON, "POST /payments", JSON),
    "query": ("/payments?b=%C3%A9+x&a=%2f&a", JSON, "POST /payments?b=%C3%A9+x&a=%2f&a", JSON),
    "path": ("/payments/a%40b@c%2c%C3%A9", JSON, "POST /payments/a%40b@c%2c%C3%A9", JSON),
    "bytes": ("/raw", BYTES, "POST /raw", BYTES),
    "form": ("/form?a=1", urlencoded("note=caf%C3%A9+%F0%9F%92%B3&tag=b&tag=a&blank="),
             "POST /form?a=1 form", as_json([FORM, {}])),
    "upload": ("/form", multipart(FIELDS, b"1,2\r\n", "reçu.txt", "Text/CSV; charset=utf-8"),
               "POST /form form", as_json([FORM, FILES])),
    "unquoted": ("/raw", multipart(FIELDS, quote=""), "POST /raw form", as_json([FORM, {}])),
    "fffd": ("/form", urlencoded("note=%EF%BF%BD"), "POST /form form",
             as_json([{"note": ["\ufffd"]}, {}])),
    "not-utf-8": ("/raw", urlencoded("n=%FF"), "POST /raw", urlencoded("n=%FF")),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_every_adapter_describes_a_request_alike(app, site, case):
    target, body, operation, content = REQUESTS[case]
    first = app.send(body, target, origin="https://shop.example", x_request_id="first")
    assert first.status == 201

    stored = site.stored()
    assert (stored.scope, stored.operation) == ("user-1", operation)
    assert stored.fingerprint == value(site.db, "SELECT idem_fingerprint(%s, %s)", content.data,
                                       operation)
    assert stored.body_binary == first.body
    assert not {"date", "content-length", "x-request-id", "access-control-allow-origin",
                "set-cookie"} & set(stored.headers)


@pytest.fixture(params=packages(), ids=lambda package: f"then_{package.language}")
def other(request, site):
    """An application of each package in turn, on the same database."""
    return site.application(request.param)


@pytest.mark.first_core
def test_a_key_replays_in_every_language(app, site, other):
    for key, (target, body, _, _) in REQUESTS.items():
        first, again = (each.send(body, target, idempotency_key=key) for each in (app, other))
        assert first.status == 201 and again.repeats(first), key
        # Tomcat writes no space before a charset, whatever it is given.
        types = {each.headers.get("content-type", "").replace("; ", ";") for each in (first, again)}
        assert len(types) == 1, key
        for header in "location", "link":
            assert again.headers.get(header) == first.headers.get(header), key
    assert len(site.notes()) == len(REQUESTS)


@pytest.mark.first_core
def test_the_options_and_once_mean_the_same_in_every_language(app, site, other):
    first, again = (each.send(JSON, "/custom", x_idempotency_key="custom") for each in (app, other))
    assert first.status == 201 and again.repeats(first)
    first, again = (each.send(JSON, "/once") for each in (app, other))
    assert (again.status, again.json()) == (200, first.json())
    assert len(site.notes()) == 2


@pytest.mark.first_core
@pytest.mark.parametrize("finisher", [False, True], ids=["retry", "finisher"])
def test_a_job_is_finished_in_every_language(app, site, gateway, other, finisher):
    result = {"zachary": "a\0é💳", "al": [1.5, None]}
    gateway.script = straight(transaction("order", pay("order")), call("charge"), call("ship"))
    gateway.answer_next("charge", result)
    gateway.lose_next_answer("ship")
    assert app.order(body=JSON).status == 503
    if finisher:
        other.finish()
        assert site.state() == "completed"

    first = other.order(body=JSON)
    assert first.status == 201 and app.order(body=JSON).repeats(first)
    assert list(first.json()[1].items()) == list(result.items())
    assert gateway.inputs == [json.loads(JSON.data)] * 2
    assert (gateway.steps(), gateway.ledger) == (["charge", "ship", "ship"], ["ship"])
    assert site.notes() == ["order"]
