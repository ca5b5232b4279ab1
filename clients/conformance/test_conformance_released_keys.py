"""A key that a package of 1.1.0 stored still replays, though its request is now described anew."""

import gzip

import pytest

from caller import Body, multipart, urlencoded

pytestmark = [pytest.mark.usefixtures("ours"), pytest.mark.first_core]

# 1.1.0 took the fingerprint of these bodies byte for byte.
BODIES = {
    "compressed": (Body("application/octet-stream", gzip.compress(b"rent")), "gzip"),
    "unquoted": (multipart([("note", "rent")], quote=""), None),
    "fffd-upload": (multipart([("note", "\ufffd")]), None),
    "fffd-form": (urlencoded("note=%EF%BF%BD"), None),
}


def store(site, data):
    site.db.execute("""SELECT idem_complete('user-1', key, 201, 'old'::bytea)
                       FROM idem_http_reserve('user-1', 'POST', '/raw', %s, %s)""",
                    (site.key, data))


@pytest.mark.parametrize("case", BODIES)
def test_the_same_request_replays_and_another_is_422(app, site, case):
    body, encoding = BODIES[case]
    if body.content_type.startswith("multipart/"):
        app.needs("multipart-bytes")
    store(site, body.data)
    again = app.send(body, "/raw", content_encoding=encoding)
    assert (again.status, again.body) == (201, b"old")

    site.reset()
    store(site, b"other")
    assert app.send(body, "/raw", content_encoding=encoding).status == 422
    assert site.notes() == []
