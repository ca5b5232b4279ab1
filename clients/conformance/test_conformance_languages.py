"""A key that one adapter completed replays through every other, in either language."""

import hashlib

import pytest

from applications import NODE, PYTHON
from caller import Body, as_json, multipart, urlencoded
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
    "bytes": ("/raw", BYTES, "POST /raw", BYTES),
    "form": ("/form?a=1", urlencoded("note=caf%C3%A9+%F0%9F%92%B3&tag=b&tag=a&blank="),
             "POST /form?a=1 form", as_json([FORM, {}])),
    "upload": ("/form", multipart(FIELDS, b"1,2\r\n", "reçu.txt", "Text/CSV; charset=utf-8"),
               "POST /form form", as_json([FORM, FILES])),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_a_key_replays_through_every_adapter(app, site, case):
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

    for name in NODE + PYTHON:
        again = site.application(name).send(body, target)
        assert again.repeats(first), name
        for header in "content-type", "location", "link":
            assert again.headers.get(header) == first.headers.get(header), name
    assert len(site.notes()) == 1
